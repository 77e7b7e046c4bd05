// Every way to add a few plain terms to the fixed ones, at about a cycle each.
//
// With G the cross-products of the free columns and z theirs with the response, adding S lowers the
// RSS by at least t exactly when G_SS - z_S z_S' / t is not positive definite. Cholesky steps take
// all but two of the additions, and the last two are a 2 x 2 determinant. The diagonal of G is
// lowered by its rounding error first, so that the test can only err towards a closer look.
#pragma once

#include "core/subsets/remainder.hpp"

namespace hatmatrix::subsets {

// A column's entries in the diagonal of G and in z.
struct Candidate {
  double square;
  double product;

  double margin(double fall) const { return fall * square - product * product; }
};

inline bool may_reach(double fall, Candidate column) {
  return !(fall > 0 && column.margin(fall) > 0);
}

inline bool may_reach(double fall, Candidate first, Candidate second, double cross_product) {
  const double both = fall * cross_product - first.product * second.product;
  return may_reach(fall, first) || !(both * both < first.margin(fall) * second.margin(fall));
}

// With `threads` above 1, the worker must be the only one running, on the caller's thread.
void enumerate(const Remainder& remainder, Index additions, Worker& worker, int threads = 1);

}  // namespace hatmatrix::subsets
