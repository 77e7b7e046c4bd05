// Cholesky's factor of a dense matrix, and the inverse from it, a panel at a time on Eigen's
// products, so that threads can share the work and Ctrl-C is heard.
#pragma once

#include "core/threads/parallel.hpp"

namespace hatmatrix {

// Replaces the lower half by L, where the matrix is L L'. False if it is not positive definite.
bool factorise_dense(MatrixView matrix, Runner& runner);

// Replaces each row of `sides` by its product with the inverse of L L'.
void solve_dense(ConstMatrixView factor, MatrixView sides);

// Replaces L by both halves of the inverse of L L'.
void invert_dense(MatrixView factor, Runner& runner);

}  // namespace hatmatrix
