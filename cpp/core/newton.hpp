// One pass of Newton's method for any family. With eta = offset + x'b and the family's terms,
//
//     loss = sum w loss(y, eta),   gradient = sum w score(y, eta) x,
//
// and the information is R'R, where R is the triangle of the rows times sqrt(w information). The
// gradient is summed directly: a working response would overflow where a row has no information.
#pragma once

#include <limits>

#include "core/families.hpp"
#include "core/parallel.hpp"
#include "core/rows/table.hpp"

namespace hatmatrix::newton {

struct Sums {
  double loss = 0;
  double least_information = std::numeric_limits<double>::infinity();  // of any row, weighted
  std::vector<double> gradient;
};

// The table's one response is y. `weights` may be null. `r` comes in as zeros, as wide as the
// table, or has no columns if it is not wanted.
Sums evaluate(const families::Family& family, const Table& table, const double* shift,
              const double* weights, const double* coef, MatrixView r, Runner& runner);

}  // namespace hatmatrix::newton
