// CMake compiles this file without contraction: a fused a * b + c would break the exact sums.
#include "core/rows/precise.hpp"

#include "core/rows/passes.hpp"
#include "core/simd.hpp"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace hatmatrix::rows {
namespace {

using simd::broadcast;
using simd::kWidth;
using simd::load;
using simd::Vec;

// a b - product, exactly.
inline Vec product_error(Vec a, Vec b, Vec product) {
#if defined(__AVX512F__)
  return _mm512_fmsub_pd(a, b, product);
#elif defined(__AVX2__)
  return _mm256_fmsub_pd(a, b, product);
#elif defined(__aarch64__)
  return vfmaq_f64(-product, a, b);
#else
  const auto upper_half = [](Vec x) { return x * 134217729.0 - (x * 134217729.0 - x); };
  const Vec a1 = upper_half(a);
  const Vec b1 = upper_half(b);
  return ((a1 * b1 - product) + a1 * (b - b1) + (a - a1) * b1) + (a - a1) * (b - b1);
#endif
}

struct Wide {
  Vec high{};
  Vec low{};

  void add(Vec value) {
    const Vec sum = high + value;
    const Vec taken = sum - high;
    low += (high - (sum - taken)) + (value - taken);
    high = sum;
  }
  void add(const Wide& other) {
    add(other.high);
    low += other.low;
  }
  void add_product(Vec a, const Wide& b) {
    const Vec product = a * b.high;
    add(product);
    low += product_error(a, b.high, product) + a * b.low;
  }
  // The same number, with all that fits moved into the high part.
  Wide tidy() const {
    Wide result{high};
    result.add(low);
    return result;
  }
  // The sum of the lanes, in every lane.
  Wide total() const {
    Wide result;
    for (Index lane = 0; lane < kWidth; ++lane)
      result.add(Wide{broadcast(high[lane]), broadcast(low[lane])});
    return result.tidy();
  }
};

Wide wide(double high, double low = 0) { return {broadcast(high), broadcast(low)}; }

// sums += column times factor, down a tile.
void add_column(Wide* sums, const double* column, Index rows, const Wide& factor) {
  for (Index i = 0; i < rows; i += kWidth) sums[i / kWidth].add_product(load(column + i), factor);
}

Vec load_padded(const double* from, Index count) {
  if (count >= kWidth) return load(from);
  Vec values{};
  for (Index lane = 0; lane < count; ++lane) values[lane] = from[lane];
  return values;
}

constexpr Index kMostVectors = kTileRows / kWidth;

}  // namespace

void gradients(const Table& table, const double* shift, const double* weights,
               std::vector<Refinement>& refinements, Runner& runner) {
  const Index count = table.parameters();
  const Index each = count + 1;  // the gradient, then the sum of squares
  const Index all = each * table.responses;
  AlignedVector<Wide> negated(all);
  for (Index m = 0; m < table.responses; ++m) {
    Wide* const coef = &negated[m * each];
    for (Index j = 0; j < count; ++j)
      coef[j] = wide(-refinements[m].high[j], -refinements[m].low[j]);
    for (Index j = 1; j < count && table.intercept; ++j)
      coef[0].add_product(broadcast(-shift[j]), coef[j]);
    coef[0] = coef[0].tidy();
    refinements[m].intercept = -coef[0].high[0];
  }

  const Index stretches = Stretches(table).count;
  AlignedVector<Wide> partials(stretches * all);
  const auto work = [&](Index stretch, Index first, Index rows, MatrixView tile) {
    for (Index m = 0; m < table.responses; ++m) {
      Wide* const sums = &partials[stretch * all + m * each];
      Wide residuals[kMostVectors];
      add_column(residuals, tile.column(count + m), tile.rows, wide(1));
      for (Index j = 0; j < count; ++j)
        add_column(residuals, tile.column(j), tile.rows, negated[m * each + j]);
      for (Index i = 0; i < rows; i += kWidth) {
        Wide residual = residuals[i / kWidth];
        if (table.offset != nullptr) residual.add(-load_padded(table.offset + first + i, rows - i));
        residual = residual.tidy();
        residual = {residual.high * refinements[m].unit, residual.low * refinements[m].unit};
        Wide weighted;
        weighted.add_product(
            weights != nullptr ? load_padded(weights + first + i, rows - i) : broadcast(1),
            residual);
        sums[count].add_product(residual.high, weighted);
        sums[count].low += residual.low * weighted.high;
        residuals[i / kWidth] = weighted;
      }
      for (Index j = 0; j < count; ++j) {
        Wide sum;
        for (Index i = 0; i < rows; i += kWidth)
          sum.add_product(load(&tile(i, j)), residuals[i / kWidth]);
        sums[j].add(sum);
        sums[j] = sums[j].tidy();
      }
    }
  };
  for_each_tile(table, nullptr, 0, 48.0 * all, runner, work);

  for (Index m = 0; m < table.responses; ++m) {
    Wide of_intercept;
    for (Index j = 0; j < each; ++j) {
      Wide sum;
      for (Index stretch = 0; stretch < stretches; ++stretch)
        sum.add(partials[stretch * all + m * each + j]);
      sum = sum.total();
      if (j == count) {
        refinements[m].squares = sum.high[0];
        break;
      }
      if (j == 0) of_intercept = sum;
      if (table.intercept) sum.add_product(broadcast(-shift[j]), of_intercept);
      refinements[m].gradient_high[j] = sum.tidy().high[0];
      refinements[m].gradient_low[j] = sum.tidy().low[0];
    }
  }
}

void precise_product(const Table& table, ConstMatrixView right, MatrixView result, Runner& runner) {
  const auto work = [&](Index, Index first, Index rows, MatrixView tile) {
    for (Index c = 0; c < right.cols; ++c) {
      Wide sums[kMostVectors];
      for (Index j = 0; j < right.rows; ++j) {
        if (right(j, c) != 0) add_column(sums, tile.column(j), tile.rows, wide(right(j, c)));
      }
      for (Index i = 0; i < rows; ++i) {
        result(first + i, c) = sums[i / kWidth].high[i % kWidth] + sums[i / kWidth].low[i % kWidth];
      }
    }
  };
  for_each_tile(table, nullptr, 0, 12.0 * right.rows * right.cols, runner, work);
}

}  // namespace hatmatrix::rows
