// The product of a tile with a small matrix, from registers, skipping the zeros of a triangle.
// Eigen is as quick for a column or two, and so has that case.
#pragma once

#include "core/view.hpp"

namespace hatmatrix {

// A right-hand operand, laid out for `multiply`.
class Operand {
 public:
  explicit Operand(ConstMatrixView matrix);

  Index cols() const { return cols_; }

  // result = left * this. Both have their rows padded to whole cache lines. With `triangular`,
  // `left` is zero below its diagonal.
  void multiply(ConstMatrixView left, MatrixView result, bool triangular = false) const;

  // The sum of the squares along each row of the product.
  void squared_norms(ConstMatrixView left, double* result) const;

 private:
  template <class Use>
  void for_each_part(ConstMatrixView left, bool triangular, const Use& use) const;

  Index rows_;
  Index cols_;
  std::vector<Index> depths_;     // by strip, the rows down to its last that is not zero
  AlignedVector<double> strips_;  // each by rows
};

}  // namespace hatmatrix
