// The laws of a response. Each ties its mean to the linear predictor eta, and gives
//
//     link(mean)       eta
//     curve(eta)       the mean, with its first and second derivatives in eta
//     variance(mean)   of the response, for a dispersion of 1
//     terms(y, eta)    the loss, which is minus the log-likelihood up to a term in y alone;
//                      the score, -d loss / d eta = (y - mean) slope / variance;
//                      and the expected information, slope^2 / variance
//     least_loss(y)    the loss where the mean is y; the deviance is 2 (loss - least_loss)
//
// Where the link is not canonical, a family that is `observed` gives the loss's own curvature as
// its information. Newton's steps need that to converge surely, and covariances need the expected
// one.
//
// Nothing else assumes that the link is canonical. A family writes its own terms, rather than have
// them composed from the curve and the variance, since only it can keep their digits in the tails.
// To add one, write its struct, with any parameter as a member, and list it at the foot.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>

#include "core/elementary.hpp"
#include "core/rows/table.hpp"

namespace hatmatrix::families {

// A value for each row of a tile. It lives on the stack.
using Values = Eigen::Array<double, Eigen::Dynamic, 1, 0, kTileRows>;

struct Curve {
  Values mean;
  Values slope;
  Values bend;
};

template <class Rows>
struct TermsOf {
  Rows loss;
  Rows score;
  Rows information;
};
using Terms = TermsOf<Values>;

// The first two derivatives of each row's loss in the negative binomial's theta.
struct InTheta {
  Values slope;
  Values bend;
};

// With zeros up to a whole number of vectors.
inline Values padded(const Values& values) {
  Values whole = Values::Zero((values.size() + simd::kWidth - 1) / simd::kWidth * simd::kWidth);
  whole.head(values.size()) = values;
  return whole;
}

// Eigen's own select branches on each row, and the signs here are as good as random.
inline Values if_positive(const Values& test, const Values& yes, const Values& no) {
  Values chosen(test.size());
  for (Index i = 0; i < test.size(); ++i) {
    const double first = yes[i];
    const double second = no[i];
    chosen[i] = test[i] > 0 ? first : second;
  }
  return chosen;
}

// Eigen's own log1p takes one row at a time. The second term gives back what the sum rounded off.
inline Values log_one_plus(const Values& x) {
  const Values total = 1 + x;
  return total.log() + (x - (total - 1)) / total;
}

struct Gaussian {
  Values link(const Values& mean) const { return mean; }
  Curve curve(const Values& eta) const {
    return {eta, Values::Ones(eta.size()), Values::Zero(eta.size())};
  }
  Values variance(const Values& mean) const { return Values::Ones(mean.size()); }
  Terms terms(const Values& y, const Values& eta) const {
    return {(y - eta).square() / 2, y - eta, Values::Ones(y.size())};
  }
  Values least_loss(const Values& y) const { return Values::Zero(y.size()); }
};

// y is a share of events, and the mean is p = 1 / (1 + exp(-eta)). Everything comes from the
// smaller of p and 1 - p, which keeps its digits however small it is.
struct Logit {
  Values link(const Values& mean) const { return (mean / (1 - mean)).log(); }

  Curve curve(const Values& eta) const {
    const Values odds = (-eta.abs()).exp();
    const Values larger = (1 + odds).inverse();
    const Values smaller = odds * larger;
    const Values mean = (eta > 0).select(larger, smaller);
    const Values slope = smaller * larger;
    return {mean, slope, slope * (1 - 2 * mean)};
  }

  Values variance(const Values& mean) const { return mean * (1 - mean); }

  // The odds of the less likely outcome. They have a floor, so that every row keeps information.
  static simd::Vec smaller_odds(simd::Vec eta) {
    return simd::exp(simd::max(-simd::abs(eta), simd::broadcast(-600)));
  }

  // The odds are best found in a loop of their own, since one long loop runs out of registers.
  static TermsOf<simd::Vec> terms(simd::Vec y, simd::Vec eta, simd::Vec odds) {
    const simd::Vec larger = 1 / (1 + odds);
    const simd::Vec smaller = odds * larger;
    const auto is_likely = eta > 0;
    const simd::Vec unexpected = is_likely ? 1 - y : y;
    return {simd::log_one_plus(odds) + unexpected * simd::abs(eta),
            is_likely ? smaller - unexpected : unexpected - smaller, smaller * larger};
  }

  Terms terms(const Values& y, const Values& eta) const {
    const Index rows = y.size();
    const Values whole_y = padded(y);
    const Values whole_eta = padded(eta);
    Values odds(whole_y.size());
    Terms all{Values(odds.size()), Values(odds.size()), Values(odds.size())};
    for (Index i = 0; i < rows; i += simd::kWidth) {
      simd::store(&odds[i], smaller_odds(simd::load(&whole_eta[i])));
    }
    for (Index i = 0; i < rows; i += simd::kWidth) {
      const auto [loss, score, information] =
          terms(simd::load(&whole_y[i]), simd::load(&whole_eta[i]), simd::load(&odds[i]));
      simd::store(&all.loss[i], loss);
      simd::store(&all.score[i], score);
      simd::store(&all.information[i], information);
    }
    return {all.loss.head(rows), all.score.head(rows), all.information.head(rows)};
  }

  Values least_loss(const Values& y) const {
    return (y > 0 && y < 1).select(-y * y.log() - (1 - y) * (-y).log1p(), 0);
  }
};

// y is a share of events, and the mean is the normal distribution function of eta.
struct Probit {
  bool observed;

  static double tail(double size) { return std::erfc(size / std::numbers::sqrt2) / 2; }
  static double density(double eta) {
    return std::exp(-eta * eta / 2) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }

  // Newton's method on the logarithm of the tail, which is concave, from beyond the answer.
  static double size_with_tail(double chance) {
    if (chance == 0) return std::numeric_limits<double>::infinity();
    chance = std::max(chance, 1e-300);
    double size = std::sqrt(-2 * std::log(chance));
    for (int step = 0; step < 7; ++step) {
      const double beyond = tail(size);
      size += std::log(beyond / chance) * beyond / density(size);
    }
    return size;
  }

  Values link(const Values& mean) const {
    return mean.unaryExpr(
        [](double p) { return p > 0.5 ? size_with_tail(1 - p) : -size_with_tail(p); });
  }

  Curve curve(const Values& eta) const {
    const Values slope = eta.unaryExpr([](double value) { return density(value); });
    return {eta.unaryExpr([](double value) { return tail(-value); }), slope,
            (slope == 0).select(0, -eta * slope)};
  }

  Values variance(const Values& mean) const { return Logit{}.variance(mean); }

  Terms terms(const Values& y, const Values& eta) const {
    constexpr double kFarthest = 35;  // the loss goes on as a parabola from here
    const Values size = eta.abs().min(kFarthest);
    const Values smaller = size.unaryExpr([](double value) { return tail(value); });
    const Values slope = (-size.square() / 2).exp() * density(0);
    const Values hazard = slope / smaller;
    const Values pull = slope / (1 - smaller);
    const Values unexpected = if_positive(eta, 1 - y, y);
    const Values beyond = eta.abs() - size;
    const Values outwards = (1 - unexpected) * pull - unexpected * (hazard + beyond);
    const Values surprise = (hazard + beyond / 2) * beyond - smaller.log();
    Values information = hazard * pull;
    if (observed) {
      information = unexpected * hazard * (hazard - size) + (1 - unexpected) * pull * (pull + size);
    }
    return {unexpected * surprise - (1 - unexpected) * log_one_plus(-smaller),
            if_positive(eta, outwards, -outwards), information};
  }

  Values least_loss(const Values& y) const { return Logit{}.least_loss(y); }
};

// y is a count, and the mean is exp(eta). The loss is half the deviance itself, since that of a
// large count would otherwise be a small difference of vast terms.
struct Counts {
  Values link(const Values& mean) const { return mean.log(); }
  Curve curve(const Values& eta) const {
    const Values mean = eta.exp();
    return {mean, mean, mean};
  }
  Values least_loss(const Values& y) const { return Values::Zero(y.size()); }

  // The loss goes on straight from these ends, so that no row overflows or loses all information.
  static Values within_range(const Values& eta) { return eta.max(-600.0).min(100.0); }
  // The mean over the count, or 1 for a count of zero.
  static Values ratio(const Values& y, const Values& mean) {
    return mean / if_positive(y, y, mean);
  }
};

struct Poisson : Counts {
  Values variance(const Values& mean) const { return mean; }

  Terms terms(const Values& y, const Values& eta) const {
    const Values near = within_range(eta);
    const Values mean = near.exp();
    const Values times = ratio(y, mean);
    const Values positive = y * (times - 1 - times.log());
    const Values loss = if_positive(y, positive, mean);
    return {loss - (y - mean) * (eta - near), y - mean, mean};
  }
};

struct NegativeBinomial : Counts {
  double theta;
  bool observed;

  Values variance(const Values& mean) const { return mean + mean.square() / theta; }

  Terms terms(const Values& y, const Values& eta, InTheta* in_theta = nullptr) const {
    const Values near = within_range(eta);
    const Values mean = near.exp();
    const Values inverse = (theta + mean).inverse();
    const Values damping = theta * inverse;
    const Values score = (y - mean) * damping;
    // As log1p of a positive number, which keeps its digits whichever of the two is larger.
    const Values size = log_one_plus((mean - y).abs() / (mean.min(y) + theta));
    const Values gap = if_positive(mean - y, size, -size);  // log (mean + theta) / (y + theta)
    const Values loss = (y + theta) * gap - y * ratio(y, mean).log();
    Values information = mean * damping;
    if (observed) information *= (y + theta) * inverse;
    if (in_theta != nullptr) {
      const Values excess = (y - mean) * inverse;
      in_theta->slope = gap + excess;
      in_theta->bend = -excess.square() / (y + theta);
    }
    return {loss - score * (eta - near), score, information};
  }
};

using Family = std::variant<Gaussian, Logit, Probit, Poisson, NegativeBinomial>;

// A family's name, and its parameter if it has one.
using Key = std::pair<std::string, double>;

inline Family named(const Key& key, bool observed = false) {
  const auto& [name, parameter] = key;
  if (name == "gaussian") return Gaussian{};
  if (name == "logit") return Logit{};
  if (name == "probit") return Probit{observed};
  if (name == "poisson") return Poisson{};
  if (name == "negative binomial") {
    return std::isinf(parameter) ? Family(Poisson{})
                                 : Family(NegativeBinomial{{}, parameter, observed});
  }
  throw std::invalid_argument("there is no such family");
}

}  // namespace hatmatrix::families
