// Least squares from a triangle, and its refinement by passes over the rows in double-double.
//
// With B B' = inv(X'WX) from the triangle, a step is b += B B' X'W (y - X b). Since the residual,
// the gradient and b all carry 32 digits, each step divides the error by about 1e16 / condition
// number, however large the residual is. The caller makes the passes, since rows may be anywhere.
#pragma once

#include <Eigen/Core>
#include <functional>
#include <optional>

#include "core/qr/echelon.hpp"
#include "core/rows/table.hpp"

namespace hatmatrix {

// What `rows::gradients` finds over all the rows, with a column or an entry for each response.
struct Gradients {
  Eigen::MatrixXd gradient;
  Eigen::VectorXd squares;
  Eigen::VectorXd intercepts;
};

// The fields are described in algebra/solve.py.
class Solution {
 public:
  // Takes the two parts of the shifted coefficients, and a unit for each response's residuals.
  using GradientPass = std::function<Gradients(
      const Eigen::MatrixXd& high, const Eigen::MatrixXd& low, const Eigen::VectorXd& units)>;
  // Takes U, and gives Z'WZ for Z = X U.
  using GramPass = std::function<Eigen::MatrixXd(const Eigen::MatrixXd& right)>;

  // `form` is that of the triangle `r`, whose `shift` is null without an intercept.
  Solution(const qr::Echelon& form, ConstMatrixView r, const double* shift);

  // Takes steps until another would change nothing.
  void refine(const GradientPass& pass);

  // inv(X'WX) in the user's units, unless that would leave the range of a double.
  std::optional<Eigen::MatrixXd> refined_covariance(const GramPass& pass) const;

  std::vector<Index> aliased;
  Eigen::MatrixXd coef;
  Eigen::MatrixXd shifted_coef;
  Eigen::MatrixXd root;
  Eigen::MatrixXd relations;
  Eigen::VectorXd spread;
  Eigen::VectorXd residual_norm;

 private:
  bool intercept_;
  double condition_;
  Eigen::VectorXd shift_;  // of the regressors; zeros without an intercept
  Eigen::VectorXd units_;  // powers of two that bring the responses near 1
};

// Z'WZ for some rows, where Z is the rows times `right`, rounded once. `weights` may be null.
void precise_gram(const Table& table, const double* weights, ConstMatrixView right, MatrixView gram,
                  Runner& runner);

}  // namespace hatmatrix
