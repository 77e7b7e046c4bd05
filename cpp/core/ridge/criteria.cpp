// Leaving out row i turns its residual e into e / (1 - h). With e0 and h0 those of least squares,
//   e = e0 + sum_j u_ij g_j (U'y)_j,   1 - h = (1 - h0) + sum_j u_ij^2 g_j.
// Built up in this way, neither cancels as the penalty falls to zero, even where h0 is 1.
// Both sums are products of a tile of rows with the same matrix g.
#include "core/ridge/criteria.hpp"

#include <algorithm>
#include <array>

#include "core/simd.hpp"

namespace hatmatrix::ridge {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kVectors = 3;
constexpr Index kTileRows = kVectors * kWidth;
constexpr Index kPanel = simd::kRegisters / 4;  // penalties at a time
constexpr Index kTaskRows = 8 * 24;             // a whole number of tiles at any width

using Strip = std::array<Vec, kVectors>;  // a value for each row of a tile
using Sums = std::array<Strip, kPanel>;

// start + tile g, for one panel of penalties.
inline Sums product(const Strip& start, const Strip* tile, const double* panel, Index components) {
  Sums sums;
  sums.fill(start);
  for (Index j = 0; j < components; ++j) {
#pragma GCC unroll 8
    for (Index k = 0; k < kPanel; ++k) {
      for (Index v = 0; v < kVectors; ++v) sums[k][v] += tile[j][v] * panel[j * kPanel + k];
    }
  }
  return sums;
}

// Rows past the end are zero, and so add nothing.
Strip load(const double* from, Index count) {
  std::array<double, kTileRows> padded;
  if (count < kTileRows) {
    padded.fill(0);
    std::copy_n(from, count, padded.begin());
    from = padded.data();
  }
  Strip strip;
  for (Index v = 0; v < kVectors; ++v) strip[v] = simd::load(from + v * kWidth);
  return strip;
}

// One thread's work space.
class Tile {
 public:
  Tile(const Rows& rows, ConstMatrixView effects, const AlignedVector<double>& panels, Index padded)
      : rows_(rows),
        effects_(effects),
        panels_(panels.data()),
        components_(effects.rows),
        padded_(padded),
        scores_(components_),
        operand_(components_),
        inverses_(padded) {}

  // Adds the squared errors of `count` rows to `totals`, which is `padded` long for each response.
  void add(Index first, Index count, double* totals) {
    roots_ = load(rows_.roots + first, count);
    invert_leverages(first, count);
    for (Index response = 0; response < effects_.cols; ++response) {
      const Strip residual = least_squares_residual(response, first, count);
      for (Index start = 0; start < padded_; start += kPanel) {
        const Sums residuals = times_panel(residual, start);
        for (Index k = 0; k < kPanel; ++k) {
          Vec squares{};
          for (Index v = 0; v < kVectors; ++v) {
            const Vec error = residuals[k][v] * inverses_[start + k][v];
            squares += error * error;
          }
          totals[response * padded_ + start + k] += simd::sum(squares);
        }
      }
    }
  }

 private:
  Sums times_panel(const Strip& start, Index penalty) const {
    return product(start, operand_.data(), panels_ + penalty * components_, components_);
  }

  // Loads the scores, and finds 1 / (1 - h) for every penalty.
  void invert_leverages(Index first, Index count) {
    Strip slack;
    for (Index v = 0; v < kVectors; ++v) slack[v] = 1 - roots_[v] * roots_[v] * rows_.mean_leverage;
    for (Index j = 0; j < components_; ++j) {
      const Strip score = load(rows_.scores.column(j) + first, count);
      for (Index v = 0; v < kVectors; ++v) {
        scores_[j][v] = score[v] * roots_[v];
        operand_[j][v] = scores_[j][v] * scores_[j][v];
        slack[v] -= operand_[j][v];
      }
    }
    for (Index v = 0; v < kVectors; ++v) {
      const simd::Mask saturated = (simd::abs(slack[v]) <= rows_.tolerance) & (roots_[v] > 0);
      unsaturated_[v] = saturated ? Vec{} : simd::broadcast(1);
      slack[v] *= unsaturated_[v];
    }
    for (Index start = 0; start < padded_; start += kPanel) {
      const Sums slacks = times_panel(slack, start);
      for (Index k = 0; k < kPanel; ++k) {
        for (Index v = 0; v < kVectors; ++v) inverses_[start + k][v] = 1 / slacks[k][v];
      }
    }
  }

  // Also leaves each component's part of the fitted value in `operand_`.
  Strip least_squares_residual(Index response, Index first, Index count) {
    Strip residual = load(rows_.responses.column(response) + first, count);
    for (Index v = 0; v < kVectors; ++v) residual[v] *= roots_[v];
    for (Index j = 0; j < components_; ++j) {
      for (Index v = 0; v < kVectors; ++v) {
        operand_[j][v] = scores_[j][v] * effects_(j, response);
        residual[v] -= operand_[j][v];
      }
    }
    for (Index v = 0; v < kVectors; ++v) residual[v] *= unsaturated_[v];
    return residual;
  }

  Rows rows_;
  ConstMatrixView effects_;
  const double* panels_;
  Index components_;
  Index padded_;
  AlignedVector<Strip> scores_;
  AlignedVector<Strip> operand_;
  AlignedVector<Strip> inverses_;
  Strip roots_{};
  Strip unsaturated_{};
};

// In the order that `product` reads. The last penalty is repeated to fill its panel.
AlignedVector<double> pack(ConstMatrixView shrinkage, Index padded) {
  AlignedVector<double> panels(padded * shrinkage.rows);
  for (Index k = 0; k < padded; ++k) {
    const double* const column = shrinkage.column(std::min(k, shrinkage.cols - 1));
    double* const panel = panels.data() + k / kPanel * kPanel * shrinkage.rows;
    for (Index j = 0; j < shrinkage.rows; ++j) panel[j * kPanel + k % kPanel] = column[j];
  }
  return panels;
}

}  // namespace

void leave_one_out(const Rows& rows, ConstMatrixView effects, ConstMatrixView shrinkage,
                   MatrixView sums, Runner& runner) {
  const Index n = rows.scores.rows;
  const Index padded = round_up(shrinkage.cols, kPanel);
  const Index each = padded * effects.cols;
  const Index task_rows = std::max(kTaskRows, round_up(ceil_div(n, 64), kTaskRows));
  const Index tasks = ceil_div(n, task_rows);
  const AlignedVector<double> panels = pack(shrinkage, padded);
  AlignedVector<double> partials(tasks * each);
  const int workers = runner.threads_for(2.0 * n * effects.rows * (each + padded));
  runner.for_each(tasks, workers, [&](Index task, int) {
    Tile tile(rows, effects, panels, padded);
    const Index end = std::min(n, (task + 1) * task_rows);
    for (Index first = task * task_rows; first < end; first += kTileRows) {
      tile.add(first, std::min(kTileRows, end - first), partials.data() + task * each);
    }
  });
  for (Index response = 0; response < sums.cols; ++response) {
    for (Index k = 0; k < sums.rows; ++k) {
      double total = 0;
      for (Index task = 0; task < tasks; ++task) {
        total += partials[task * each + response * padded + k];
      }
      sums(k, response) = total;
    }
  }
}

void generalised(const double* rss, double df, ConstMatrixView effects, ConstMatrixView shrinkage,
                 MatrixView ratios, Runner& runner) {
  const Index components = effects.rows;
  const int workers = runner.threads_for(4.0 * components * ratios.rows * ratios.cols);
  runner.for_each(ratios.rows, workers, [&](Index k, int) {
    const double* const shares = shrinkage.column(k);
    double freed = df;
    for (Index j = 0; j < components; ++j) freed += shares[j];
    for (Index response = 0; response < ratios.cols; ++response) {
      Vec squares{};
      for (Index j = 0; j < components; j += kTileRows) {
        const Strip share = load(shares + j, components - j);
        const Strip effect = load(effects.column(response) + j, components - j);
        for (Index v = 0; v < kVectors; ++v) {
          const Vec left = share[v] * effect[v];
          squares += left * left;
        }
      }
      ratios(k, response) = (rss[response] + simd::sum(squares)) / (freed * freed);
    }
  });
}

}  // namespace hatmatrix::ridge
