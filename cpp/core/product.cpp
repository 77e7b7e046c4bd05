#include "core/product.hpp"

#include <algorithm>

#include "core/mapped.hpp"
#include "core/simd.hpp"

namespace hatmatrix {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kStrip = simd::kRegisters / 4;

// Calls use(row, column within the strip, value) for kVectors vectors of rows.
template <Index kVectors, class Use>
inline void product(ConstMatrixView left, Index row, const double* strip, Index first, Index depth,
                    const Use& use) {
  Vec sums[kStrip][kVectors] = {};
  for (Index k = first; k < depth; ++k) {
    Vec a[kVectors];
    for (Index v = 0; v < kVectors; ++v) a[v] = simd::load(&left(row + v * kWidth, k));
#pragma GCC unroll 8
    for (Index c = 0; c < kStrip; ++c) {
      for (Index v = 0; v < kVectors; ++v) sums[c][v] += a[v] * strip[k * kStrip + c];
    }
  }
#pragma GCC unroll 8
  for (Index c = 0; c < kStrip; ++c) {
    for (Index v = 0; v < kVectors; ++v) use(row + v * kWidth, c, sums[c][v]);
  }
}

}  // namespace

Operand::Operand(ConstMatrixView matrix)
    : rows_(matrix.rows),
      cols_(matrix.cols),
      depths_(ceil_div(cols_, kStrip)),
      strips_(rows_ * round_up(cols_, kStrip)) {
  for (Index j = 0; j < cols_; ++j) {
    double* const strip = strips_.data() + j / kStrip * kStrip * rows_;
    Index depth = rows_;
    while (depth > 0 && matrix(depth - 1, j) == 0) --depth;
    for (Index k = 0; k < depth; ++k) strip[k * kStrip + j % kStrip] = matrix(k, j);
    depths_[j / kStrip] = std::max(depths_[j / kStrip], depth);
  }
}

template <class Use>
void Operand::for_each_part(ConstMatrixView left, bool triangular, const Use& use) const {
  const auto rows_from = [&]<Index kVectors>(Index row) {
    for (; row + kVectors * kWidth <= left.rows; row += kVectors * kWidth) {
      for (Index j = 0; j < cols_; j += kStrip) {
        product<kVectors>(left, row, strips_.data() + j * rows_, triangular ? row : 0,
                          depths_[j / kStrip], [&](Index i, Index c, Vec value) {
                            if (j + c < cols_) use(i, j + c, value);
                          });
      }
    }
    return row;
  };
  rows_from.template operator()<1>(rows_from.template operator()<3>(0));
}

void Operand::multiply(ConstMatrixView left, MatrixView result, bool triangular) const {
  if (cols_ <= 2) {
    // The strip would be mostly padding.
    const ConstMapped strip = mapped(ConstMatrixView{strips_.data(), kStrip, rows_, kStrip});
    for (Index j = 0; j < cols_; ++j) {
      mapped(result).col(j).head(left.rows).noalias() = mapped(left) * strip.row(j).transpose();
    }
    return;
  }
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
