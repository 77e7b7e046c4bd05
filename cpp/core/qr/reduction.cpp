#include "core/qr/reduction.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/qr/cross_products.hpp"
#include "core/qr/triangle.hpp"
#include "core/simd.hpp"

namespace hatmatrix::qr {
namespace {

// The chunks' triangles with their rows interleaved, so that the zeros gather at the bottom.
struct Stack {
  explicit Stack(const Chunks& chunks)
      : values(chunks.count * chunks.cols * chunks.cols),
        view{values.data(), chunks.count * chunks.cols, chunks.cols, chunks.count * chunks.cols} {}

  std::vector<double> values;
  MatrixView view;
};

void reduce_in(const Chunks& chunks, const Table& table, const Fill& fill, MatrixView r,
               Runner& runner) {
  std::optional<Stack> stack;
  if (chunks.count > 1) stack.emplace(chunks);
  std::vector<Tile> tiles(std::min<Index>(runner.threads(), chunks.count));
  chunks.for_each(runner, [&](Index chunk, int worker, Runner& inner) {
    Tile& tile = tiles[worker];
    if (tile.empty()) tile = Tile(std::min(kTileRows, table.rows), Triangle::tile_cols(r.cols));
    Triangle triangle(chunks.size(chunk), r.cols);
    Reflections reflections;
    Lookahead ahead;
    for (Index first = chunks.start(chunk), end = chunks.end(chunk); first < end;) {
      const Index count = std::min(kTileRows, end - first);
      fill(chunk, first, count, tile.top(count));
      first += count;
      ahead.aim(table, first, std::min(kTileRows, end - first));
      triangle.absorb(tile.top(count), count, reflections, ahead, inner);
      inner.poll();
    }
    triangle.copy_to(stack ? stack->view : r, chunk, chunks.count);
  });
  if (!stack) return;
  const Table stacked = Table::of(stack->view);
  const auto copy = [&](Index, Index first, Index count, MatrixView tile) {
    stacked.gather(first, count, nullptr, tile);
  };
  reduce_in({stacked.rows, r.cols, 1}, stacked, copy, r, runner);
}

// One chunk's factorisation, with all that is needed to form its rows of Q.
class Record {
 public:
  Record(const Table& table, Index first, Index end, Runner& runner)
      : triangle(end - first, table.cols),
        first_(first),
        end_(end),
        tails_(ceil_div(end - first, kTileRows)),
        reflections_(tails_.size()) {
    const auto read = [&](Index t, int) {
      tails_[t] = Tile(rows_in(t), Triangle::tile_cols(table.cols));
      table.gather(start(t), rows_in(t), nullptr, tails(t));
    };
    // Alone, a thread does better to read each tile just before it is needed.
    const int readers = runner.threads_for(16.0 * (end - first) * table.cols);
    if (readers > 1) runner.for_each(std::ssize(tails_), readers, read);
    Lookahead none;
    for (Index t = 0; t < std::ssize(tails_); ++t) {
      if (readers == 1) read(t, 0);
      triangle.absorb(tails(t), rows_in(t), reflections_[t], none, runner);
      runner.poll();
    }
  }

  void write_rows(MatrixView q, Runner& runner) {
    const Index bands = ceil_div(q.cols, kBandCols);
    const int workers = runner.threads_for(0.25 * (end_ - first_) * q.cols * q.cols);
    runner.for_each(bands, workers, [&](Index task, int worker) {
      const Index band = bands - 1 - task;  // the longest first
      const Index cols = std::min(kBandCols, q.cols - band * kBandCols);
      AlignedVector<double> tile(tails(0).stride * Triangle::tile_cols(cols));
      for (Index t = std::ssize(tails_) - 1; t >= 0; --t) {
        triangle.release(band, tails(t), reflections_[t], tile.data());
        for (Index j = 0; j < cols; ++j) {
          std::copy_n(&tile[j * tails(t).stride], rows_in(t), &q(start(t), band * kBandCols + j));
        }
        if (worker == 0) runner.poll();
      }
    });
  }

  Triangle triangle;

 private:
  Index start(Index t) const { return first_ + t * kTileRows; }
  Index rows_in(Index t) const { return std::min(kTileRows, end_ - start(t)); }
  MatrixView tails(Index t) { return tails_[t].top(rows_in(t)); }

  Index first_;
  Index end_;
  std::vector<Tile> tails_;
  std::vector<Reflections> reflections_;
};

void decompose_whole(const Table& table, MatrixView q, MatrixView r, Runner& runner) {
  Record record(table, 0, table.rows, runner);
  record.triangle.copy_to(r, 0, 1);
  record.triangle.set({}, 0, 1);
  record.write_rows(q, runner);
}

void decompose_in(const Chunks& chunks, const Table& table, MatrixView q, MatrixView r,
                  Runner& runner) {
  std::vector<std::optional<Record>> records(chunks.count);
  Stack stack(chunks);
  Stack top(chunks);  // what multiplies each chunk's own Q
  chunks.for_each(runner, [&](Index chunk, int, Runner& inner) {
    const Record& record =
        records[chunk].emplace(table, chunks.start(chunk), chunks.end(chunk), inner);
    record.triangle.copy_to(stack.view, chunk, chunks.count);
  });
  decompose_whole(Table::of(stack.view), top.view, r, runner);
  chunks.for_each(runner, [&](Index chunk, int, Runner& inner) {
    if (std::optional<Record>& record = records[chunk]) {
      record->triangle.set(top.view, chunk, chunks.count);
      record->write_rows(q, inner);
      record.reset();
    }
  });
}

}  // namespace

void reduce(const Table& table, const Fill& fill, MatrixView r, Runner& runner) {
  reduce_in({table.rows, r.cols, chunk_count(table.rows, r.cols)}, table, fill, r, runner);
}

Route triangulate(const Table& table, const double* shift, const double* roots, MatrixView r,
                  Runner& runner, Route preferred) {
  // An offset may cancel most of a response, so it is taken off before the shift is.
  std::vector<double> early(table.cols);
  if (shift != nullptr) {
    std::copy_n(shift, table.offset != nullptr ? table.parameters() : table.cols, early.begin());
  }
  const auto fill = [&](Index, Index first, Index count, MatrixView tile) {
    table.gather(first, count, early.data(), tile);
    for (Index j = table.parameters(); j < table.cols && table.offset != nullptr; ++j) {
      const double late = shift != nullptr ? shift[j] : 0;
      for (Index i = 0; i < count; ++i) tile(i, j) = (tile(i, j) - table.offset[first + i]) - late;
    }
    for (Index j = 0; j < table.cols && roots != nullptr; ++j) {
      for (Index i = 0; i < count; ++i) tile(i, j) *= roots[first + i];
    }
  };
  if (preferred == Route::kProducts &&
      reduce_by_products(table, fill, kLeastEigenvalue, r, runner)) {
    return Route::kProducts;
  }
  reduce(table, fill, r, runner);
  return Route::kReflections;
}

void typical_values(const Table& table, const double* roots, double* shift) {
  // A shift that is far from the mean makes its column look like the intercept's, and many such
  // columns would rule out cross-products.
  constexpr Index kSamples = 128;
  const Index samples = std::clamp<Index>(table.rows / 64, 16, kSamples);
  const Index spaced = std::min(table.rows, samples - 1);
  if (spaced == 0) return;
  Table sparse = table;
  const Index step = table.rows / spaced;
  for (Piece& piece : sparse.pieces) piece.row_step *= step;
  Tile tile(samples, table.cols);
  const MatrixView sample = tile.top(samples);
  sparse.gather(0, spaced, nullptr, sample);
  Index rows[kSamples];
  for (Index i = 0; i < spaced; ++i) rows[i] = i * step;
  // A very heavy row decides the mean, so the heaviest is always looked at.
  rows[spaced] = roots != nullptr ? std::max_element(roots, roots + table.rows) - roots : 0;
  table.gather(rows[spaced], 1, nullptr, {sample.data + spaced, 1, sample.cols, sample.stride});

  double weights[kSamples];
  double total = 0;
  for (Index i = 0; i <= spaced; ++i) {
    const double share = roots != nullptr ? roots[rows[i]] / roots[rows[spaced]] : 1;
    total += weights[i] = share * share;
  }
  for (Index j = 1; j < table.cols; ++j) {
    double* const values = sample.column(j);
    double mean = 0;
    for (Index i = 0; i <= spaced; ++i) {
      if (j >= table.parameters() && table.offset != nullptr) values[i] -= table.offset[rows[i]];
      mean += weights[i] / total * values[i];
    }
    shift[j] = *std::min_element(values, values + spaced + 1, [=](double a, double b) {
      return std::abs(a - mean) < std::abs(b - mean);
    });
  }
}

void round_shifts(MatrixView r, double* shift) {
  for (Index j = 1; j < r.cols && r.rows > 1; ++j) {
    const double spread = simd::length(r.column(j) + 1, std::min(j, r.rows - 1)) / r(0, 0);
    if (!std::isnormal(spread)) continue;
    const double excess = std::remainder(shift[j], std::ldexp(0.5, std::ilogb(spread)));
    shift[j] -= excess;
    r(0, j) += r(0, 0) * excess;
  }
}

void decompose(const Table& table, MatrixView q, MatrixView r, Runner& runner) {
  const Chunks chunks{table.rows, table.cols, chunk_count(table.rows, table.cols)};
  if (chunks.count > 1) {
    decompose_in(chunks, table, q, r, runner);
  } else {
    decompose_whole(table, q, r, runner);
  }
}

}  // namespace hatmatrix::qr
