// Singular values, largest first, and right singular vectors. The methods are LAPACK's, but written
// for a few hundred columns, where LAPACK spends its time between calls to BLAS.
//
// If `excluded` is not null, they are those of the space at right angles to that vector, and so one
// fewer than the columns.
#pragma once

#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::spectrum {

// Of a finite matrix.
void decompose(ConstMatrixView matrix, const double* excluded, double* values, MatrixView vectors,
               Runner& runner);

// Of any matrix that has these cross-products. False, and perhaps early, unless their smallest
// eigenvalue is more than `least_share` of the largest.
bool decompose_products(ConstMatrixView products, const double* excluded, double least_share,
                        double* values, MatrixView vectors, Runner& runner);

}  // namespace hatmatrix::spectrum
