// Columns go in groups of four. Each group stays in the first-level cache while the panels before
// it are applied, and then becomes a panel itself. Bands of groups keep those panels in the second.
#include "core/qr/triangle.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace hatmatrix::qr {
namespace {

constexpr Index kBand = kBandCols / kPanel;

// A count that threads can wait on.
class Progress {
 public:
  void advance() {
    const std::scoped_lock lock(mutex_);
    ++count_;
    advanced_.notify_all();
  }

  void wait_for(Index count) {
    std::unique_lock lock(mutex_);
    advanced_.wait(lock, [&] { return count_ >= count; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable advanced_;
  Index count_ = 0;
};

// Until R has all its rows, a panel's come from the tile, and leave zeros there.
void exchange(Square& top, double* rows, Index stride) {
  for (Index c = 0; c < kPanel; ++c) {
    for (Index i = 0; i < kPanel; ++i) {
      const double entry = top.row[i][c];
      top.row[i][c] = std::exchange(rows[c * stride + i], entry);
    }
  }
}

}  // namespace

Triangle::Triangle(Index total_rows, Index cols)
    : rows_(std::min(total_rows, cols)),
      cols_(cols),
      panels_(ceil_div(rows_, kPanel)),
      squares_(place(0, ceil_div(cols, kPanel))) {}

Index Triangle::place(Index panel, Index group) const {
  const Index sloping = std::min(group, panels_);
  return sloping * (sloping + 1) / 2 + (group - sloping) * panels_ + panel;
}

void Triangle::absorb(MatrixView tile, Index count, Reflections& reflections, Lookahead& ahead,
                      Runner& runner) {
  const Index first_new = reflections.first_new = filled_;
  filled_ = std::min(panels_, filled_ + ceil_div(count, kPanel));
  reflections.panels.resize(filled_);
  const Index groups = ceil_div(cols_, kPanel);

  // Applies the panels of one band to the groups of another, or to itself as it factors them.
  const auto sweep = [&](Index panel_band, Index group_band, Lookahead& prefetches) {
    const Index last_panel = std::min(filled_, (panel_band + 1) * kBand);
    for (Index g = group_band * kBand; g < std::min(groups, (group_band + 1) * kBand); ++g) {
      double* const columns = tile.column(g * kPanel);
      for (Index p = panel_band * kBand; p < std::min(last_panel, g + 1); ++p) {
        Square& top = square(p, g);
        Panel& panel = reflections.panels[p];
        const Index taken = std::max<Index>(p + 1 - first_new, 0) * kPanel;
        if (taken > 0) exchange(top, columns + taken - kPanel, tile.stride);
        if (p < g) {
          reflect(panel, tile.column(p * kPanel), top, columns, tile.stride, prefetches);
        } else {
          const Index width = std::min(kPanel, cols_ - g * kPanel);
          factor(panel, top, {columns, tile.rows, width, tile.stride}, taken, prefetches);
        }
      }
    }
  };

  const Index bands = ceil_div(groups, kBand);
  if (bands == 1) {
    sweep(0, 0, ahead);
    return;
  }
  // A band takes the panels of those before it, each as soon as it has been factored. Tasks are
  // handed out in order, so the one that is waited for is always under way.
  Progress factored;
  const int workers = runner.threads_for(0.25 * count * cols_ * filled_ * kPanel);
  runner.for_each(bands, workers, [&](Index band, int worker) {
    Lookahead none;
    for (Index earlier = 0; earlier <= band && earlier * kBand < filled_; ++earlier) {
      if (earlier < band) factored.wait_for(earlier + 1);
      sweep(earlier, band, worker == 0 ? ahead : none);
      if (earlier == band) factored.advance();
    }
  });
}

void Triangle::release(Index band, ConstMatrixView tails, const Reflections& reflections,
                       double* tile) {
  const Index count = std::ssize(reflections.panels);
  const Index first = band * kBand;
  const Index end = std::min(panels_, first + kBand);
  std::fill_n(tile, (end - first) * kPanel * tails.stride, 0.0);
  for (Index earliest = first; earliest >= 0; earliest -= kBand) {
    for (Index g = first; g < end; ++g) {
      double* const columns = tile + (g - first) * kPanel * tails.stride;
      for (Index p = std::min({earliest + kBand, count, g + 1}) - 1; p >= earliest; --p) {
        Square& top = square(p, g);
        reflect_back(reflections.panels[p], tails.column(p * kPanel), top, columns, tails.stride);
        const Index row = (p - reflections.first_new) * kPanel;
        if (row >= 0) exchange(top, columns + row, tails.stride);
      }
    }
  }
}

std::vector<double> Triangle::signs() const {
  std::vector<double> result(rows_);
  for (Index i = 0; i < rows_; ++i) {
    const Square& diagonal = squares_[place(i / kPanel, i / kPanel)];
    result[i] = diagonal.row[i % kPanel][i % kPanel] < 0 ? -1 : 1;
  }
  return result;
}

void Triangle::copy_to(MatrixView matrix, Index first, Index step) const {
  const std::vector<double> sign = signs();
  for (Index j = 0; j < cols_; ++j) {
    const Square* const group = squares_.data() + place(0, j / kPanel);
    for (Index i = 0; i < std::min(rows_, j + 1); ++i) {
      matrix(first + i * step, j) = sign[i] * group[i / kPanel].row[i % kPanel][j % kPanel];
    }
  }
}

void Triangle::set(ConstMatrixView matrix, Index first, Index step) {
  const std::vector<double> sign = signs();
  std::fill_n(squares_.data(), place(0, panels_), Square{});
  for (Index j = 0; j < rows_; ++j) {
    Square* const group = squares_.data() + place(0, j / kPanel);
    if (matrix.data == nullptr) {
      group[j / kPanel].row[j % kPanel][j % kPanel] = sign[j];
      continue;
    }
    for (Index i = 0; i <= j; ++i) {
      group[i / kPanel].row[i % kPanel][j % kPanel] = sign[i] * matrix(first + i * step, j);
    }
  }
}

}  // namespace hatmatrix::qr
