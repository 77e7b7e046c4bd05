#include "core/solution.hpp"

#include <Eigen/Cholesky>
#include <cmath>
#include <limits>

#include "core/mapped.hpp"
#include "core/rows/precise.hpp"
#include "core/simd.hpp"

namespace hatmatrix {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr int kMostSteps = 6;
constexpr double kEpsilon = 0x1p-53;

// Adds `value` to `sum`, and returns exactly what rounding took from the result.
double add_exactly(double& sum, double value) {
  const double before = sum;
  sum += value;
  const double taken = sum - before;
  return (before - (sum - taken)) + (value - taken);
}

}  // namespace

Solution::Solution(const qr::Echelon& form, ConstMatrixView r, const double* shift)
    : intercept_(shift != nullptr), condition_(form.condition) {
  const Index responses = std::ssize(form.residuals);
  const Index count = r.cols - responses;
  const Index rank = form.rank();
  for (Index j = 0, next = 0; j < count; ++j) {
    if (next < rank && form.kept[next] == j) {
      ++next;
    } else {
      aliased.push_back(j);
    }
  }

  root.setZero(count, rank);
  for (Index j = 0; j < rank; ++j) {
    for (Index i = 0; i <= j; ++i) root(form.kept[i], j) = form.inverse()(i, j);
  }
  relations = mapped(form.relations()).leftCols(count - rank);
  for (Index j = 0; j < relations.cols(); ++j) {
    for (Index i = 0; i < rank; ++i) {
      const bool is_real = std::abs(relations(i, j)) > form.row_norms[i] * form.limits[j];
      if (!is_real) relations(i, j) = 0;
    }
  }

  const auto largest_in = [&](Index j) { return mapped(r).col(j).lpNorm<Eigen::Infinity>(); };
  shift_.setZero(count);
  spread.setZero(count);
  for (Index j = 1; intercept_ && j < count; ++j) {
    shift_[j] = shift[j];
    if (r.rows > 0) spread[j] = largest_in(j) / r(0, 0);
  }

  shifted_coef.setZero(count, responses);
  coef.resize(count, responses);
  residual_norm.resize(responses);
  units_.resize(responses);
  for (Index m = 0; m < responses; ++m) {
    auto shifted = shifted_coef.col(m);
    for (Index i = 0; i < rank; ++i) shifted[form.kept[i]] = form.relations()(i, count - rank + m);
    coef.col(m) = shifted;
    if (intercept_) {
      shifted[0] += shift[count + m];
      coef(0, m) = shifted[0] - shift_.dot(shifted);
    }
    residual_norm[m] = form.residuals[m];
    units_[m] = simd::unit_for(largest_in(count + m));
  }
}

void Solution::refine(const GradientPass& pass) {
  MatrixXd& high = shifted_coef;
  MatrixXd low = MatrixXd::Zero(high.rows(), high.cols());
  // A step leaves an error in each coefficient of up to this much times its own length.
  VectorXd reach = 8 * kEpsilon * condition_ * root.cwiseAbs().rowwise().sum();
  reach[0] += shift_.cwiseAbs().dot(reach);

  double last_gain = std::numeric_limits<double>::infinity();
  for (int taken = 0; taken < kMostSteps; ++taken) {
    const Gradients sums = pass(high, low, units_);
    const MatrixXd effects = root.transpose().lazyProduct(sums.gradient);
    const VectorXd gains = effects.colwise().squaredNorm();
    if (!(gains.array() < last_gain).all()) return;
    last_gain = gains.maxCoeff();

    bool settled = true;
    for (Index m = 0; m < high.cols(); ++m) {
      const VectorXd step = root * effects.col(m) / units_[m];
      coef.col(m) = high.col(m) + (low.col(m) + step);
      if (intercept_) coef(0, m) = sums.intercepts[m] + (step[0] - shift_.dot(step));
      for (Index j = 0; j < step.size(); ++j) {
        const double error = add_exactly(high(j, m), step[j]);
        low(j, m) = add_exactly(high(j, m), low(j, m) + error);
      }
      residual_norm[m] = std::sqrt(std::max(sums.squares[m] - gains[m], 0.0)) / units_[m];

      const double length = std::sqrt(gains[m]) / units_[m];
      settled = settled && gains[m] <= sums.squares[m] / 2 &&
                (reach.array() * length <= kEpsilon * coef.col(m).array().abs()).all();
    }
    if (settled) return;
  }
}

// For any U it is U inv(Z'WZ) U', with Z = X U. With U the unshifted root, Z is all but
// orthonormal, so once Z is right to the last digit nothing else loses any.
std::optional<MatrixXd> Solution::refined_covariance(const GramPass& pass) const {
  MatrixXd unshifted = root;
  unshifted.row(0) -= shift_.transpose().lazyProduct(root);
  for (const auto& row : unshifted.rowwise()) {
    const double size = row.cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
    if (!(size == 0 || (size > 1e-50 && size < 1e50))) return std::nullopt;
  }
  const MatrixXd solved = pass(unshifted).ldlt().solve(unshifted.transpose());
  const MatrixXd cov = unshifted.lazyProduct(solved);
  return (cov + cov.transpose()) / 2;
}

void precise_gram(const Table& table, const double* weights, ConstMatrixView right, MatrixView gram,
                  Runner& runner) {
  MatrixXd z(table.rows, right.cols);
  rows::precise_product(table, right, view_of(z), runner);
  if (weights != nullptr) {
    z.array().colwise() *= Eigen::Map<const Eigen::ArrayXd>(weights, table.rows).sqrt();
  }
  for (Index j = 0; j < z.cols(); ++j) {
    for (Index i = 0; i <= j; ++i) gram(i, j) = gram(j, i) = z.col(i).dot(z.col(j));
  }
}

}  // namespace hatmatrix
