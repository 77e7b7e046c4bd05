// What it costs to move the fitted means m to other possible means a = m - w u, where w is a row's
// working weight. By convexity, for any coefficients b and any others b*,
//
//     deviance(b*) >= deviance(b) + 2 (b* - b)'X'(a - y) - 2 sum KL(a || m).
//
// So where X'(a - y) is -v, every model with b* = 0 wherever v is not has a deviance of at least
// deviance(b) + 2 v'b - 2 sum KL. That holds for any b, converged or not. If a row's mean loses the
// share p of itself, its part of 2 KL is m p^2 psi(p), and a logit has a like part for 1 - m.
#pragma once

#include "core/subsets/padded.hpp"

namespace hatmatrix::subsets::likelihood {

struct Dual {
  // At least psi(p) = 2 ((1 - p) log(1 - p) + p) / p^2, for p up to 1. The series of psi begins
  // like this, and its other coefficients are positive and add up to a half.
  static Vec psi(Vec p) {
    p = simd::max(p, simd::broadcast(-1));
    return 1 + p * (1.0 / 3 + p * (1.0 / 6 + 0.5 * simd::max(p, Vec{})));
  }

  // At least 2 KL / u^2 for these rows, which is convex in u.
  Vec curvature(Index i, Vec u) const {
    const Vec fall = simd::load(&falls[i]);
    const Vec rise = simd::load(&rises[i]);
    return simd::load(&weights[i]) * (fall * psi(fall * u) + rise * psi(-rise * u));
  }

  // The share of the way to an impossible mean.
  Vec strain(Index i, Vec u) const {
    return simd::max(simd::load(&falls[i]) * u, -simd::load(&rises[i]) * u);
  }

  struct Price {
    double cost;  // valid only if the strain is at most 1
    double strain;
  };

  // Of the move u = rest + share * extra.
  Price price(const double* extra, double share) const {
    Vec cost{};
    Vec most{};
    for (Index i = 0; i < rows; i += kWidth) {
      const Vec u = simd::load(&rest[i]) + share * simd::load(extra + i);
      cost += u * u * curvature(i, u);
      most = simd::max(most, strain(i, u));
    }
    return {simd::sum(cost), largest(most)};
  }

  Index rows = 0;
  Doubles weights;
  Doubles falls;  // the shares of m and of 1 - m that a unit of u and of -u take away
  Doubles rises;
  Doubles rest;         // the u at which v is zero: minus Newton's step
  double deviance = 0;  // of these rows
};

// The step of a row that is being separated has a strain of 1, where rounding would decide.
inline constexpr double kSafeStrain = 0.9;

// What a bound gives up, of the terms that make it, for rounding in solving for u.
inline constexpr double kDualMargin = 1e-6;

}  // namespace hatmatrix::subsets::likelihood
