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
// Nothing else assumes that the link is canonical. A family writes its own terms, rather than have
// them composed from the curve and the variance, since only it can keep their digits in the tails.
// To add one, write its struct, with any parameter as a member, and list it at the foot.
#pragma once

#include <Eigen/Core>
#include <stdexcept>
#include <string_view>
#include <variant>

#include "core/rows/table.hpp"

namespace hatmatrix::families {

// A value for each row of a tile. It lives on the stack.
using Values = Eigen::Array<double, Eigen::Dynamic, 1, 0, kTileRows>;

struct Curve {
  Values mean;
  Values slope;
  Values bend;
};

struct Terms {
  Values loss;
  Values score;
  Values information;
};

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

  Terms terms(const Values& y, const Values& eta) const {
    constexpr double kFarthest = 600;  // so that every row keeps some information
    const Values size = eta.abs();
    const Values odds = (-size.min(kFarthest)).exp();
    const Values total = 1 + odds;
    const Values larger = total.inverse();
    const Values smaller = odds * larger;
    const Values log_total = total.log() + (odds - (total - 1)) * larger;
    Terms terms{Values(y.size()), Values(y.size()), smaller * larger};
    for (Index i = 0; i < y.size(); ++i) {
      const double unexpected = eta[i] > 0 ? 1 - y[i] : y[i];
      terms.loss[i] = log_total[i] + unexpected * size[i];
      terms.score[i] = eta[i] > 0 ? smaller[i] - unexpected : unexpected - smaller[i];
    }
    return terms;
  }

  Values least_loss(const Values& y) const {
    return (y > 0 && y < 1).select(-y * y.log() - (1 - y) * (-y).log1p(), 0);
  }
};

using Family = std::variant<Gaussian, Logit>;

inline Family named(std::string_view name) {
  if (name == "gaussian") return Gaussian{};
  if (name == "logit") return Logit{};
  throw std::invalid_argument("there is no such family");
}

}  // namespace hatmatrix::families
