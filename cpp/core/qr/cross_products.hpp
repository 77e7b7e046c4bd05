// R as Cholesky's factor of the cross-products. That is half the arithmetic of reflections, but it
// squares the condition number, so it serves only where the columns are far from dependent.
#pragma once

#include "core/qr/chunks.hpp"
#include "core/rows/table.hpp"
#include "core/simd.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::qr {

// Columns that a kernel takes at once.
inline constexpr Index kGroup = 4;

// Adds to sums(i, j) the product of column i of `left` with column j of `right`, for kLeft columns
// of the one and a group of the other. A group that would pass the last column repeats it.
template <Index kLeft>
void add_block(ConstMatrixView left, Index i, ConstMatrixView right, Index j, MatrixView sums,
               const char* ahead) {
  using simd::Vec;
  const double* lefts[kLeft];
  const double* rights[kGroup];
  for (Index a = 0; a < kLeft; ++a) lefts[a] = left.column(std::min(i + a, left.cols - 1));
  for (Index b = 0; b < kGroup; ++b) rights[b] = right.column(std::min(j + b, right.cols - 1));
  Vec parts[kLeft][kGroup] = {};
  for (Index row = 0; row < right.rows; row += simd::kWidth) {
    simd::prefetch(ahead, row);
    Vec held[kLeft];
    for (Index a = 0; a < kLeft; ++a) held[a] = simd::load(lefts[a] + row);
#pragma GCC unroll 4
    for (Index b = 0; b < kGroup; ++b) {
      Vec value = simd::load(rights[b] + row);
      simd::keep_in_register(value);
      for (Index a = 0; a < kLeft; ++a) parts[a][b] += held[a] * value;
    }
  }
  simd::Quad totals[kLeft];
#pragma GCC unroll 4
  for (Index a = 0; a < kLeft; ++a) {
    simd::sum_each(parts[a][0], parts[a][1], parts[a][2], parts[a][3], totals[a]);
  }
  for (Index a = 0; a < std::min(kLeft, left.cols - i); ++a) {
    for (Index b = 0; b < std::min(kGroup, right.cols - j); ++b) sums(i + a, j + b) += totals[a][b];
  }
}

// Adds the tile's cross-products to the lower half of `sums`, and spoils the other half.
void add_cross_products(ConstMatrixView tile, MatrixView sums, Lookahead& ahead, Runner& runner);

// Whether the cross-products would have no eigenvalue below `least`, were each column of length 1.
// Rounding then changes any sum of squares by a share of about 1e-16 / `least`, or up to 1e-14 /
// `least` where the same products recur, and so are all rounded the same way.
bool is_well_conditioned(ConstMatrixView sums, double least, Runner& runner);

// Writes the triangle of well conditioned cross-products, and spoils them.
void factor_cross_products(MatrixView sums, MatrixView r, Runner& runner);

// As `reduce`, but it fills tiles in any order. False, with `r` untouched, if the rows are not well
// conditioned, or too few to gain by it.
bool reduce_by_products(const Table& table, const Fill& fill, double least_eigenvalue, MatrixView r,
                        Runner& runner);

}  // namespace hatmatrix::qr
