// Factors and inverses of matrices of a few dozen rows, in memory that is used again.
// A symmetric matrix is held in its upper triangle, and its order is a whole number of blocks.
#pragma once

#include "core/subsets/padded.hpp"

namespace hatmatrix::subsets {

class Cholesky {
 public:
  static constexpr Index kBlock = std::max<Index>(4, kWidth);

  // Makes room for a matrix of `count` rows, and extends it to whole blocks by the identity. The
  // caller then fills each row from the start of its diagonal block, and with zeros past `count`.
  void reshape(Index count);
  Index order() const { return order_; }
  double* row(Index i) { return upper_[i]; }
  static Index start_of(Index i) { return i / kBlock * kBlock; }

  // Replaces the matrix by U, where it is U'U, or returns false if there is none.
  bool factor();
  double log_determinant() const;
  // These replace x by inv(U') x and by inv(U) x.
  void forward(double* x) const;
  void backward(double* x) const;
  // The upper triangle of the matrix's inverse.
  void invert(Lines& inverse);

 private:
  Index order_ = 0;
  Lines upper_;          // with a zero diagonal, once factored
  Doubles reciprocals_;  // of the diagonal of U
  Lines lower_;          // inv(U')
};

}  // namespace hatmatrix::subsets
