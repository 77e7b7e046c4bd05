// A branch seen from its largest model: that model's RSS, the coefficients b of the free columns,
// and their block C of the inverse cross-product matrix. Dropping a set D raises the RSS by
//
//     cost(D) = b_D' inv(C_DD) b_D = max over v on D of 2 v'b - v'Cv.
//
// Updates of C are quick, and lose digits as the condition number squared. But they are Cholesky
// steps, whose results are exact for a matrix within rounding of C, relative to its diagonal. So
// the diagonal is raised by that much at the start. A larger C has smaller costs: rounding can then
// make the search look at a model needlessly, and cannot make it pass one over.
#pragma once

#include <cmath>

#include "core/subsets/remainder.hpp"

namespace hatmatrix::subsets {

struct Inverse {
  Terms fixed;
  Parts free;
  Index size = 0;  // of the largest model
  double rss = 0;
  Lines c;
  Doubles b;
  // What rounding in b may add to the root of an RSS.
  double slop = 0;

  // The largest computed RSS that could belong to a model within `limit`.
  double widened(double limit) const {
    return limit < 0 ? limit : limit + slop * (2 * std::sqrt(limit) + slop);
  }
  // What the drops of a wanted model of that size may cost.
  double room(const Worker& worker, Index of_size) const {
    return widened(worker.limit(of_size)) - rss;
  }
};

struct Inversion {
  Inverse inverse;
  std::vector<double> inflation;  // the variance inflation factor of each column
  // Above this the raised diagonal would blunt the bounds.
  double tolerable = 0;
};

// From a triangular remainder of full rank.
Inversion invert(const Remainder& remainder, Worker& worker);

}  // namespace hatmatrix::subsets
