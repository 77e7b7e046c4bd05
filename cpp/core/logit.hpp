// One pass of Newton's method for logit. With p = 1 / (1 + exp(-eta)) and eta = offset + x'b,
//
//     loss = -sum w [y log p + (1 - y) log(1 - p)],   gradient = sum w (y - p) x,
//
// and the information is R'R, where R is the triangle of the rows times sqrt(w p (1 - p)). The
// gradient is summed directly: as a working response it would overflow where p is 0 or 1.
#pragma once

#include <limits>

#include "core/parallel.hpp"
#include "core/rows/table.hpp"

namespace hatmatrix::logit {

struct Sums {
  double loss = 0;
  double least_variance = std::numeric_limits<double>::infinity();  // of any row: w p (1 - p)
  std::vector<double> gradient;
};

// The table's one response is y. `weights` may be null. `r` comes in as zeros, as wide as the
// table, or has no columns if it is not wanted.
Sums evaluate(const Table& table, const double* shift, const double* weights, const double* coef,
              MatrixView r, Runner& runner);

}  // namespace hatmatrix::logit
