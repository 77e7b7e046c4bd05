// Passes in double-double arithmetic, about 32 digits, for the refinement of least squares.
// A number is the sum of a high and a low part, and the rows are taken exactly as they are stored.
#pragma once

#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::rows {

// For one response. Coefficients and gradient are in the coordinates [1, x - shift].
struct Refinement {
  const double* high = nullptr;  // the coefficients
  const double* low = nullptr;
  double unit = 1;  // a power of two that multiplies the residuals r, to keep products in range

  double* gradient_high = nullptr;  // X'W r
  double* gradient_low = nullptr;
  double squares = 0;    // r'W r
  double intercept = 0;  // without the shift
};

// Takes one Refinement for each response. `weights` may be null.
void gradients(const Table& table, const double* shift, const double* weights,
               std::vector<Refinement>& refinements, Runner& runner);

// The rows, not shifted, times `right`, rounded once.
void precise_product(const Table& table, ConstMatrixView right, MatrixView result, Runner& runner);

}  // namespace hatmatrix::rows
