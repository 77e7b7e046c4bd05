// Diagonals D with G - D positive definite, by a margin that covers the rounding of G and of the
// steps of a Path. The larger D is, the tighter the bound.
//
// A ridge is one. Otherwise a shape is chosen, scaled by an estimate of the extreme eigenvalue, and
// proved by a Cholesky factorisation. The plain shape is what the other columns leave of each, so
// that a few near-duplicates spoil only their own entries.
#pragma once

#include "core/subsets/sparse/gram.hpp"

namespace hatmatrix::subsets::sparse {

// Both are empty if there is no such diagonal.
struct Diagonals {
  Doubles plain;
  // Past the columns that stand out, models differ only by chance correlations with the residual.
  // This one serves those sizes: it is large where the correlation is, at the cost of the others.
  Doubles tailored;
  Index tailored_from = 0;

  const Doubles& for_size(Index size) const {
    return tailored.empty() || size < tailored_from ? plain : tailored;
  }
};

// The worker must be the only one running, on the caller's thread.
Diagonals find_diagonals(const Gram& gram, Index largest_size, Worker& worker);

}  // namespace hatmatrix::subsets::sparse
