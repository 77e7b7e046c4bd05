// Ridge regression's estimates of prediction error, for many penalties at once.
//
// With Z = U diag(s) V', a penalty k leaves the share g = k / (s^2 + k) of each effect U'y in the
// residual. `shrinkage` holds g, with a row for each component and a column for each penalty.
// Results have a row for each penalty and a column for each response.
#pragma once

#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::ridge {

// Some of the rows. Times `roots`, the scores are rows of U and the responses are those of y.
struct Rows {
  ConstMatrixView scores;
  ConstMatrixView responses;
  const double* roots = nullptr;  // of the weights
  double mean_leverage = 0;       // what the intercept adds for each unit of weight
  double tolerance = 0;           // a least-squares leverage this near to 1 is taken as 1
};

// The weighted sums of squared errors of predicting each row from the others.
void leave_one_out(const Rows& rows, ConstMatrixView effects, ConstMatrixView shrinkage,
                   MatrixView sums, Runner& runner);

// RSS / (residual degrees of freedom)^2, from what least squares leaves of each.
void generalised(const double* rss, double df, ConstMatrixView effects, ConstMatrixView shrinkage,
                 MatrixView ratios, Runner& runner);

}  // namespace hatmatrix::ridge
