#include "core/product.hpp"

#include <algorithm>

#include "core/simd.hpp"

namespace hatmatrix {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kStrip = simd::kRegisters / 4;

// Calls use(row, column within the strip, value) for kVectors vectors of rows.
template <Index kVectors, Index kColumns, class Use>
inline void product(ConstMatrixView left, Index row, const double* strip, Index first, Index depth,
                    const Use& use) {
  Vec sums[kColumns][kVectors] = {};
  for (Index k = first; k < depth; ++k) {
    Vec a[kVectors];
    for (Index v = 0; v < kVectors; ++v) a[v] = simd::load(&left(row + v * kWidth, k));
#pragma GCC unroll 8
    for (Index c = 0; c < kColumns; ++c) {
      for (Index v = 0; v < kVectors; ++v) sums[c][v] += a[v] * strip[k * kColumns + c];
    }
  }
#pragma GCC unroll 8
  for (Index c = 0; c < kColumns; ++c) {
    for (Index v = 0; v < kVectors; ++v) use(row + v * kWidth, c, sums[c][v]);
  }
}

}  // namespace

Operand::Operand(ConstMatrixView matrix)
    : rows_(matrix.rows),
      cols_(matrix.cols),
      width_(cols_ <= 2 ? 1 : kStrip),
      depths_(ceil_div(cols_, width_)),
      strips_(rows_ * round_up(cols_, width_)) {
  for (Index j = 0; j < cols_; ++j) {
    double* const strip = strips_.data() + j / width_ * width_ * rows_;
    Index depth = rows_;
    while (depth > 0 && matrix(depth - 1, j) == 0) --depth;
    for (Index k = 0; k < depth; ++k) strip[k * width_ + j % width_] = matrix(k, j);
    depths_[j / width_] = std::max(depths_[j / width_], depth);
  }
}

template <class Use>
void Operand::for_each_part(ConstMatrixView left, bool triangular, const Use& use) const {
  const auto rows_from = [&]<Index kVectors, Index kColumns>(Index row) {
    for (; row + kVectors * kWidth <= left.rows; row += kVectors * kWidth) {
      for (Index j = 0; j < cols_; j += kColumns) {
        product<kVectors, kColumns>(left, row, strips_.data() + j * rows_, triangular ? row : 0,
                                    depths_[j / kColumns], [&](Index i, Index c, Vec value) {
                                      if (j + c < cols_) use(i, j + c, value);
                                    });
      }
    }
    return row;
  };
  if (width_ == 1) {
    rows_from.template operator()<1, 1>(rows_from.template operator()<8, 1>(0));
  } else {
    rows_from.template operator()<1, kStrip>(rows_from.template operator()<3, kStrip>(0));
  }
}

void Operand::multiply(ConstMatrixView left, MatrixView result, bool triangular) const {
  for_each_part(left, triangular,
                [=](Index i, Index j, Vec value) { simd::store(&result(i, j), value); });
}

void Operand::squared_norms(ConstMatrixView left, double* result) const {
  std::fill_n(result, left.rows, 0.0);
  for_each_part(left, false, [=](Index i, Index, Vec value) {
    simd::store(result + i, simd::load(result + i) + value * value);
  });
}

}  // namespace hatmatrix
