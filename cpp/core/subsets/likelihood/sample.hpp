// The rows that a search by likelihood works on. Those without weight are left out, those with
// equal regressors are merged, and each column is moved to a typical value of its own and scaled.
#pragma once

#include "core/subsets/likelihood/products.hpp"

namespace hatmatrix::subsets::likelihood {

// The rows as the caller has them.
struct Rows {
  ConstMatrixView x;  // without the intercept
  const double* y = nullptr;
  const double* weights = nullptr;  // these two may be null
  const double* offset = nullptr;
  bool intercept = true;
  bool counts = false;  // Poisson, or else logit
};

// For each row, weighted: its share of the deviance, its score and its information.
struct RowTerms {
  Doubles deviance;
  Doubles score;
  Doubles information;
};

struct Sample {
  explicit Sample(const Rows& given);

  // Returns the deviance.
  double evaluate(const double* eta, RowTerms& terms) const;

  // About what one row adds to a deviance.
  double unit() const { return scale / static_cast<double>(distinct); }

  bool intercept;
  bool counts;
  Index columns;  // the intercept comes after these
  Index distinct = 0;
  Index rows = 0;  // padded with rows of no weight
  Lines x;
  Doubles y;
  Doubles weights;
  Doubles reciprocals;  // of the weights
  Doubles offset;
  Doubles saturated;          // at a mean of y: the logarithm of a count, or a logit's loss
  double within = 0;          // the deviance among merged rows, which no model can lower
  double level = 0;           // a first guess at the intercept
  double first_deviance = 0;  // at that guess
  double scale = 0;           // the same, but no more than a fair model would have
  double rounding = 0;        // of a deviance near zero

 private:
  void take(const Rows& given, const std::vector<Index>& firsts, const std::vector<Index>& group);
  void guess_level();
};

}  // namespace hatmatrix::subsets::likelihood
