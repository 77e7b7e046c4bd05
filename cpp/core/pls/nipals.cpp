// NIPALS repeats, from E = Z and F = Y:
//   (w, q) = the leading singular pair of S = E'F,  t = E w / |E w|,  E -= t t'E,  F -= t t'F.
// Only S and F need be kept. E w is Z w made orthogonal to the earlier scores, which is Z r for a
// direction r that undergoes the same steps; and with g = Z't the deflation is S -= g (r'S).
// Rounding would erode the orthogonality of the weights and of the scores, and with it the
// agreement with least squares at full rank, so both are restored at every step.
#include "core/pls/nipals.hpp"

#include <Eigen/Core>
#include <Eigen/Eigenvalues>
#include <cmath>
#include <limits>
#include <optional>

#include "core/mapped.hpp"
#include "core/pls/panels.hpp"

namespace hatmatrix::pls {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// The Euclidean norm, by the slow and safe way only where squares may have left the range.
template <class Dense>
double length_of(const Dense& m) {
  const double plain = m.norm();
  if (plain > 1e-140 && plain < 1e140) return plain;
  return Eigen::Map<const VectorXd>(m.data(), m.size()).stableNorm();
}

// The leading right singular vector, from the smaller of the two cross-products.
VectorXd leading_direction(const MatrixXd& s) {
  if (s.cols() == 1) return VectorXd::Ones(1);
  const bool tall = s.rows() >= s.cols();
  MatrixXd product;
  if (tall) {
    product.noalias() = s.transpose() * s;
  } else {
    product.noalias() = s * s.transpose();
  }
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(product);
  const VectorXd leading = solver.eigenvectors().col(product.cols() - 1);
  return tall ? leading : VectorXd(s.transpose() * leading).normalized();
}

struct Weights {
  VectorXd x;
  VectorXd y;
  double divisor;  // x = S leading_direction(S) / divisor
};

// Of unit length, with the largest entry of `x` positive.
Weights weights_of(const MatrixXd& covariance) {
  const VectorXd y = leading_direction(covariance);
  const VectorXd x = covariance * y;
  Index largest = 0;
  x.cwiseAbs().maxCoeff(&largest);
  const double divisor = std::copysign(x.norm(), x[largest]);
  return {x / divisor, y * std::copysign(1.0, divisor), divisor};
}

// Makes S orthogonal to the first `count` weights again.
void remove_weights(MatrixView x_weights, Index count, MatrixXd& covariance) {
  const Mapped all = mapped(x_weights);
  const auto weights = all.leftCols(count);
  for (Index j = 0; j < covariance.cols(); ++j) {
    auto column = covariance.col(j);
    // A second round is needed only where the first removed most of the column.
    for (int repeat = 0; repeat < 2; ++repeat) {
      const VectorXd overlap = weights.transpose() * column;
      column.noalias() -= weights * overlap;
      if (overlap.squaredNorm() < column.squaredNorm()) break;
    }
  }
}

// Whether there are passes enough to repay a copy, which stays in cache and has short lines.
bool copy_pays(const Standardised& z, Index components) {
  const Index longer = std::max(z.rows(), z.cols());
  const Index shorter = std::min(z.rows(), z.cols());
  return components >= 8 && longer >= 2 * shorter && longer * shorter <= 1'200'000;
}

class Iteration {
 public:
  Iteration(const Standardised& z, ConstMatrixView y, const Precision& precision,
            const Components& components, Runner& runner, Crew& crew)
      : products_(z, runner, &crew),
        by_rows_(z.by_rows),
        precision_(precision),
        out_(components),
        residuals_(y.rows, y.cols),
        covariance_(z.cols(), y.cols),
        scores_(z.rows(), components.basis.cols),
        score_(z.rows()),
        effect_(z.cols()) {
    for (Index j = 0; j < y.cols; ++j) std::copy_n(y.column(j), y.rows, &residuals_(0, j));
    y_size_ = length_of(residuals_);
    if (y_size_ > 0) residuals_ /= y_size_;
    remaining_ = 1 / precision.size;
    if (copy_pays(z, components.basis.cols)) {
      by_rows_ = y.cols > 1 || z.rows() > z.cols();
      panels_.emplace(z, by_rows_, crew);
    }
    if (looks_ahead()) {
      // Z Z'y would overflow long before Z does.
      there_and_back(residuals_.data(), nullptr, remaining_, covariance_.data(), score_.data());
      direction_ = covariance_ * remaining_;
    } else {
      products_.transposed_times(view_of(residuals_), view_of(covariance_));
    }
  }

  // Finds component `a`, or returns false if there is none.
  bool extract(Index a) {
    const double size = length_of(covariance_);
    if (!(size > 0)) return false;
    covariance_ /= size;
    remaining_ *= size;
    // S shrinks quickly on well-conditioned data but keeps its relative accuracy, except for what
    // rounding put in the null space of Z. So without a null space only a sudden fall is suspect.
    const bool sudden = (a == 0 ? remaining_ : size) < 1e3 * kEpsilon;
    if (!precision_.independent && remaining_ < 4 * kEpsilon) return false;

    const auto [x_weight, y_weight, divisor] = weights_of(covariance_);
    find_score(a, x_weight, (a == 0 ? remaining_ : size) * divisor);
    const double length = length_of(score_);
    const Eigen::Map<const VectorXd> noise(precision_.noise, direction_.size());
    if (!(length > length_of(VectorXd(direction_.cwiseProduct(noise))))) return false;
    score_ /= length;
    direction_ /= length;
    const VectorXd y_effect = residuals_.transpose() * score_;
    if (sudden && y_effect.norm() < 64 * kEpsilon) return false;

    mapped(out_.x_weights).col(a) = x_weight;
    mapped(out_.y_weights).col(a) = y_weight;
    mapped(out_.basis).col(a) = direction_;
    mapped(out_.y_effects).col(a) = y_effect * y_size_;
    out_.lengths[a] = length;
    scores_.col(a) = score_;
    residuals_.noalias() -= score_ * y_effect.transpose();
    deflate_covariance(a, length);
    return true;
  }

  void report_residuals() const {
    for (Index j = 0; j < residuals_.cols(); ++j) {
      out_.rss[j] = residuals_.col(j).squaredNorm() * y_size_ * y_size_;
    }
  }

 private:
  // Where X lies by columns, the pass that deflates S also yields Z S, which is the next score if
  // S is one column. With several, which mixture is wanted is not known until the pass is over.
  bool looks_ahead() const { return !by_rows_ && covariance_.cols() == 1; }

  void there_and_back(const double* direction, const double* offset, double slope, double* dots,
                      double* combined) {
    if (panels_) {
      panels_->there_and_back(direction, offset, slope, dots, combined);
    } else {
      products_.there_and_back(direction, offset, slope, dots, combined);
    }
  }

  // Sets `direction_` and `score_` = Z direction, orthogonal to the earlier scores.
  void find_score(Index a, const VectorXd& x_weight, double divisor) {
    const auto basis = mapped(out_.basis).leftCols(a);
    const auto effects = mapped(out_.x_effects).leftCols(a);
    if (looks_ahead()) {
      direction_ /= divisor;
      score_ /= divisor;
    } else {
      direction_ = x_weight - basis * VectorXd(effects.transpose() * x_weight);
      if (by_rows_) {
        // Z'Z r would overflow long before Z does.
        const VectorXd reduced = direction_ / precision_.size;
        there_and_back(reduced.data(), nullptr, 1, score_.data(), effect_.data());
        score_ *= precision_.size;
      } else {
        products_.times(view_of(direction_), view_of(score_));
      }
    }
    for (int repeat = 0; repeat < 2 && a > 0; ++repeat) {
      const VectorXd overlap = scores_.leftCols(a).transpose() * score_;
      score_.noalias() -= scores_.leftCols(a) * overlap;
      direction_.noalias() -= basis * overlap;
      if (by_rows_) effect_.noalias() -= effects * VectorXd(overlap / precision_.size);
      if (length_of(overlap) < length_of(score_)) break;  // little cancelled, so once is enough
    }
  }

  void deflate_covariance(Index a, double length) {
    const VectorXd share = covariance_.transpose() * direction_;
    if (by_rows_) {
      effect_ *= precision_.size / length;
    } else if (looks_ahead()) {
      there_and_back(&scores_(0, a), covariance_.data(), -share[0], effect_.data(), score_.data());
    } else {
      products_.transposed_times(view_of(score_), view_of(effect_));
    }
    mapped(out_.x_effects).col(a) = effect_;
    covariance_.noalias() -= effect_ * share.transpose();
    if (looks_ahead()) direction_ = covariance_;

    remove_weights(out_.x_weights, a + 1, covariance_);
  }

  Products products_;
  std::optional<Panels> panels_;
  bool by_rows_;
  Precision precision_;
  Components out_;
  MatrixXd residuals_;   // F / |Y|
  MatrixXd covariance_;  // S, brought back to unit length at each step
  MatrixXd scores_;
  VectorXd score_;
  VectorXd effect_;
  VectorXd direction_;
  double y_size_ = 0;
  double remaining_ = 0;  // |S| / (|Z| |Y|)
};

}  // namespace

Index nipals(const Standardised& z, ConstMatrixView y, const Precision& precision,
             const Components& components, Runner& runner) {
  Index found = 0;
  // A thread is worth having for each 50,000 values, since it is started only once.
  const int workers = runner.threads_for(40.0 * z.rows() * z.cols());
  Crew::assemble(runner, workers, [&](Crew& crew) {
    Iteration iteration(z, y, precision, components, runner, crew);
    while (found < components.basis.cols && iteration.extract(found)) ++found;
    iteration.report_residuals();
  });
  return found;
}

Index nipals(const CrossProducts& products, ConstMatrixView covariance,
             const Components& components, Runner& runner) {
  const Index width = covariance.rows;
  const Eigen::Map<const VectorXd> gaps(products.gaps, width);
  const Eigen::Map<const VectorXd> factor(products.factor, width);
  const ConstMapped sums = mapped(products.sums);
  Mapped basis = mapped(components.basis);
  Mapped effects = mapped(components.x_effects);
  MatrixXd left = mapped(covariance);
  for (Index a = 0; a < basis.cols(); ++a) {
    runner.poll();
    const double size = length_of(left);
    if (!(size > (a == 0 ? 0 : 1e-6))) return a;
    left /= size;
    const Weights weights = weights_of(left);
    VectorXd direction =
        weights.x - basis.leftCols(a) * VectorXd(effects.leftCols(a).transpose() * weights.x);
    const VectorXd unscaled = direction.cwiseProduct(factor);
    VectorXd effect = sums.selfadjointView<Eigen::Lower>() * unscaled;
    effect = (effect - gaps * gaps.dot(unscaled)).cwiseProduct(factor);
    const VectorXd overlap = basis.leftCols(a).transpose() * effect;
    direction.noalias() -= basis.leftCols(a) * overlap;
    effect.noalias() -= effects.leftCols(a) * overlap;
    const double length = std::sqrt(direction.dot(effect));
    if (!(length > 0)) return a;
    basis.col(a) = direction / length;
    effects.col(a) = effect / length;
    mapped(components.x_weights).col(a) = weights.x;
    mapped(components.y_weights).col(a) = weights.y;
    mapped(components.y_effects).col(a) = mapped(covariance).transpose() * basis.col(a);
    components.lengths[a] = length;
    const VectorXd share = left.transpose() * basis.col(a);
    left.noalias() -= effects.col(a) * share.transpose();
    remove_weights(components.x_weights, a + 1, left);
  }
  return basis.cols();
}

}  // namespace hatmatrix::pls
