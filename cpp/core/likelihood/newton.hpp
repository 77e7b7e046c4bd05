// One pass of Newton's method for any family. With eta = offset + x'b and the family's terms,
//
//     loss = sum w loss(y, eta),   gradient = sum w score(y, eta) x,
//
// and the information is R'R, where R is the triangle of the rows times sqrt(w information). The
// gradient is summed directly: a working response would overflow where a row has no information.
#pragma once

#include <limits>

#include "core/likelihood/families.hpp"
#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::newton {

struct Sums {
  double loss = 0;
  double least_information = std::numeric_limits<double>::infinity();  // of any row, weighted
  std::vector<double> gradient;
  // The derivatives of the loss in theta, if the family has one.
  double theta_slope = 0;
  double theta_bend = 0;
};

// The table's one response is y. `weights` may be null. `r` comes in as zeros, as wide as the
// table, or has no columns if it is not wanted. With `try_products` it is first sought from the
// rows' cross products, in half the time, and that is kept if their condition costs few digits.
Sums evaluate(const families::Family& family, const Table& table, const double* shift,
              const double* weights, const double* coef, MatrixView r, bool try_products,
              Runner& runner);

}  // namespace hatmatrix::newton
