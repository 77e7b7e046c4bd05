// Eigenvalues and eigenvectors of cross-products. The method is LAPACK's, but it is written for a
// few hundred rows, where LAPACK spends its time between calls to BLAS.
#pragma once

#include "core/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::spectrum {

// Of a symmetric matrix, largest first. If `excluded` is not null, they are those of the matrix
// within the space at right angles to that vector, and so one fewer. False, and perhaps early,
// unless the smallest value is more than `least_share` of the largest.
bool decompose(ConstMatrixView matrix, const double* excluded, double least_share, double* values,
               MatrixView vectors, Runner& runner);

}  // namespace hatmatrix::spectrum
