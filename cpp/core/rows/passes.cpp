#include "core/rows/passes.hpp"

#include "core/product.hpp"
#include "core/simd.hpp"

namespace hatmatrix::rows {

// What is kept for each of many groups lies outside the cache, so it is fetched some rows early.
constexpr Index kAhead = 16;

namespace {

// Whether the table is one matrix of long rows of doubles, which need no tile for a dot product.
bool has_long_rows(const Table& table) {
  if (table.pieces.size() != 1 || table.responses > 0) return false;
  const Piece& x = table.pieces[0];
  const auto places =
      reinterpret_cast<std::uintptr_t>(x.data) | static_cast<std::uintptr_t>(x.row_step);
  return x.cols >= 128 && x.number == Number::kF64 && x.column_step == sizeof(double) &&
         places % alignof(double) == 0;
}

double shifted_dot(const double* x, const double* shift, const double* b, Index count) {
  constexpr Index kSums = 4;
  simd::Vec sums[kSums] = {};
  Index i = 0;
  while (i + kSums * simd::kWidth <= count) {
    for (simd::Vec& sum : sums) {
      sum += (simd::load(x + i) - simd::load(shift + i)) * simd::load(b + i);
      i += simd::kWidth;
    }
  }
  double total = simd::sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; i < count; ++i) total += (x[i] - shift[i]) * b[i];
  return total;
}

void multiply_long_rows(const Table& table, const double* shift, ConstMatrixView right,
                        MatrixView result, Runner& runner) {
  const Piece& x = table.pieces[0];
  const Index first = table.intercept ? 1 : 0;
  const Stretches stretches(table);
  const int workers = runner.threads_for(4.0 * table.rows * x.cols * right.cols);
  runner.for_each(stretches.count, workers, [&](Index stretch, int) {
    const Index end = std::min(table.rows, (stretch + 1) * stretches.length);
    for (Index i = stretch * stretches.length; i < end; ++i) {
      const auto* row = reinterpret_cast<const double*>(x.data + i * x.row_step);
      for (Index j = 0; j < right.cols; ++j) {
        result(i, j) = (table.intercept ? right(0, j) : 0) +
                       shifted_dot(row, shift + first, right.column(j) + first, x.cols);
      }
    }
  });
}

}  // namespace

void multiply(const Table& table, const double* shift, ConstMatrixView right, MatrixView result,
              Runner& runner) {
  if (right.cols <= 4 && shift != nullptr && has_long_rows(table)) {
    return multiply_long_rows(table, shift, right, result, runner);
  }
  // An intercept may be most of a response, so it is taken off that on its own.
  const Index apart = table.intercept && table.responses > 0 ? 1 : 0;
  const Operand operand({right.data + apart, right.rows - apart, right.cols, right.stride});
  const auto work = [&](Index, Index first, Index count, MatrixView tile) {
    const MatrixView product{tile.column(table.cols), tile.rows, right.cols, tile.stride};
    operand.multiply({tile.column(apart), tile.rows, right.rows - apart, tile.stride}, product);
    for (Index j = 0; j < right.cols; ++j) {
      double* const to = &result(first, j);
      if (table.responses == 0) {
        std::copy_n(product.column(j), count, to);
        continue;
      }
      double* const y = tile.column(table.parameters() + j);
      if (table.offset != nullptr) simd::add_multiple(y, -1, table.offset + first, count);
      const double level = apart > 0 ? right(0, j) : 0;
      for (Index i = 0; i < count; ++i) to[i] = (y[i] - level) - product(i, j);
    }
  };
  for_each_tile(table, shift, right.cols, 2.0 * right.rows * right.cols, runner, work);
}

void squared_norms(const Table& table, const double* shift, ConstMatrixView right, double* result,
                   Runner& runner) {
  const Operand operand(right);
  const auto work = [&](Index, Index first, Index count, MatrixView tile) {
    operand.squared_norms(tile, tile.column(table.cols));
    std::copy_n(tile.column(table.cols), count, result + first);
  };
  for_each_tile(table, shift, 1, 1.0 * right.rows * right.cols, runner, work);
}

void group_sums(const Table& table, const double* shift, const double* values, const Index* codes,
                MatrixView sums, Runner& runner) {
  // Each stretch has sums of its own where those are small, and otherwise they take turns.
  const Index size = sums.rows * sums.cols;
  const Index stretches = Stretches(table).count;
  const bool apart = stretches > 1 && 16 * stretches * sums.cols <= table.rows;
  std::vector<double> partials(apart ? stretches * size : 0);
  const auto work = [&](Index stretch, Index first, Index count, MatrixView tile) {
    double* const to = apart ? partials.data() + stretch * size : sums.data;
    for (Index i = 0; i < count; ++i) {
      if (first + i + kAhead < table.rows) {
        const double* const later = to + codes[first + i + kAhead] * sums.rows;
        for (Index j = 0; j < sums.rows; j += Tile::kLine) __builtin_prefetch(later + j, 1);
        if (sums.rows > 0) __builtin_prefetch(later + sums.rows - 1, 1);
      }
      double* const sum = to + codes[first + i] * sums.rows;
      const double value = values[first + i];
      for (Index j = 0; j < sums.rows; ++j) sum[j] += value * tile(i, j);
    }
  };
  Runner alone(1, [&] { runner.poll(); });
  for_each_tile(table, shift, 0, 16.0 * table.cols, apart ? runner : alone, work);
  for (Index stretch = 0; apart && stretch < stretches; ++stretch) {
    simd::add_multiple(sums.data, 1, partials.data() + stretch * size, size);
  }
}

void less_effects(const Table& table, const std::vector<FactorEffects>& factors, MatrixView result,
                  Runner& runner) {
  const Index last = table.cols;
  const auto work = [&](Index, Index first, Index count, MatrixView tile) {
    std::fill_n(tile.column(last), count, 0.0);
    for (const FactorEffects& factor : factors) {
      for (Index i = 0; i < count; ++i) {
        const Index later = std::min(first + i + kAhead, table.rows - 1);
        __builtin_prefetch(factor.effects.column(factor.codes[later]));
        __builtin_prefetch(factor.effects.column(factor.codes[later]) + last);
        const double* const effect = factor.effects.column(factor.codes[first + i]);
        for (Index j = 0; j < last; ++j) tile(i, j) -= effect[j];
        tile(i, last) += effect[last];
      }
    }
    if (table.offset != nullptr) {
      simd::add_multiple(tile.column(last), 1, table.offset + first, count);
    }
    for (Index j = 0; j <= last; ++j) std::copy_n(tile.column(j), count, &result(first, j));
  };
  for_each_tile(table, nullptr, 1, 64.0 * (last + 1) * factors.size(), runner, work);
}

}  // namespace hatmatrix::rows
