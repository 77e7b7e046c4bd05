// The work on large matrices that comes before a search from the small end. It runs in tiles, on
// all threads, and reads the clock between them; so it must be called on the caller's thread.
#pragma once

#include "core/subsets/problem.hpp"
#include "core/subsets/watch.hpp"

namespace hatmatrix::subsets::sparse {

Lines blank_square(Index count, Watch& watch);

// X'X, both triangles.
Lines cross_products(const Problem& problem, Watch& watch);

// Overwrites a symmetric matrix, from the diagonal on in each line, with the columns of its lower
// Cholesky factor. Returns false if there is none.
bool factor(Lines& matrix, Index count, Watch& watch);

// The diagonal of the inverse of the matrix that has this factor.
std::vector<double> inverse_diagonal(const Lines& factor, Index count, Watch& watch);

// An estimate from below of the largest eigenvalue of sqrt(W) inv(G) sqrt(W), where G has this
// factor and W is the diagonal matrix of the weights.
double largest_eigenvalue(const Lines& factor, const std::vector<double>& weights, Watch& watch);

}  // namespace hatmatrix::subsets::sparse
