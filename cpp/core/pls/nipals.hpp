// Partial least squares: the components of NIPALS, without deflating or copying X.
#pragma once

#include "core/pls/standardised.hpp"
#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::pls {

// One column for each component. With T = Z basis, whose columns are orthonormal, the textbook's
// scores are T diag(lengths).
struct Components {
  MatrixView x_weights;
  MatrixView y_weights;
  MatrixView basis;
  MatrixView x_effects;  // Z'T
  MatrixView y_effects;  // Y'T
  double* lengths = nullptr;
  double* rss = nullptr;  // of each response, after the last component
};

// What tells a component from rounding error.
struct Precision {
  const double* noise = nullptr;  // the length of the error that each column of Z may carry
  double size = 0;                // the Frobenius norm of Z
  bool independent = false;       // the columns of Z that are not zero are known to have full rank
};

// Fills as many components as there is room for, or fewer if the rank of Z or its covariance with
// the centred responses `y` runs out first. Returns how many.
Index nipals(const Standardised& z, ConstMatrixView y, const Precision& precision,
             const Components& components, Runner& runner);

// Z'Z = diag(factor) (sums - gaps gaps') diag(factor), which is never formed.
struct CrossProducts {
  ConstMatrixView sums;
  const double* gaps = nullptr;
  const double* factor = nullptr;
};

// The same components from Z'Z and `covariance` = Z'Y, but for `rss`. Rounding grows with the
// square of the basis, which the caller must check. It stops early at any doubt.
Index nipals(const CrossProducts& products, ConstMatrixView covariance,
             const Components& components, Runner& runner);

}  // namespace hatmatrix::pls
