#include "core/subsets/columns/perspective.hpp"

#include <cmath>

namespace hatmatrix::subsets {

// Whether eigenvalue I - scaled_ has a Cholesky factor.
bool Perspective::is_above(double eigenvalue, Index count) {
  factor_.reshape(count, count);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < count; ++j) factor_[i][j] = (i == j ? eigenvalue : 0) - scaled_[i][j];
  }
  return factor_upwards(factor_, count);
}

bool Perspective::start(Node& root, Index top, Worker& worker) {
  // Of E over the diagonal of C, as a geometric mean.
  constexpr double kLoosest = 2.7;
  constexpr int kPowerSteps = 30;

  // Scale C to a unit diagonal, and then down where a column is correlated with many others.
  Doubles scale(padded(top));
  Doubles x(padded(top));
  Doubles y(padded(top));
  scaled_.reshape(top, top);
  for (Index i = 0; i < top; ++i) x[i] = 1 / std::sqrt(root.inverse.diagonal[root.order[i]]);
  for (Index i = 0; i < top; ++i) {
    std::fill_n(scaled_[i], scaled_.stride(), 0.0);
    for (Index j = 0; j < top; ++j) {
      scaled_[i][j] = root.inverse.matrix[i][root.order[j]] * x[i] * x[j];
    }
    scale[i] = 1 / std::sqrt(std::sqrt(dot(scaled_[i], scaled_[i], top)));
  }
  double looseness = 0;
  for (Index i = 0; i < top; ++i) {
    for (Index j = 0; j < top; ++j) scaled_[i][j] *= scale[i] * scale[j];
    looseness -= 2 * std::log(scale[i]) / static_cast<double>(top);
    x[i] = std::sin(static_cast<double>(1 + i * i));
  }

  double eigenvalue = 0;
  for (int step = 0; step < kPowerSteps; ++step) {
    for (Index i = 0; i < top; ++i) y[i] = dot(scaled_[i], x.data(), top);
    eigenvalue = std::sqrt(dot(y.data(), y.data(), top));
    for (Index i = 0; i < top; ++i) x[i] = y[i] / eigenvalue;
    worker.spend(top * top);
  }
  for (eigenvalue *= 1.02;; eigenvalue *= 1.05) {
    if (!(eigenvalue * std::exp(looseness) <= kLoosest)) return false;
    if (is_above(eigenvalue, top)) break;
    worker.spend(top * top * top);
  }
  constexpr double kBeyondRounding = 1 + 1e-6;
  std::ranges::fill(root.multipliers, 0.0);
  for (Index i = 0; i < top; ++i) {
    const Index slot = root.order[i];
    const double ratio = kBeyondRounding * eigenvalue / (scale[i] * scale[i]);
    root.cap[slot] = ratio * root.inverse.diagonal[slot];
  }
  return true;
}

}  // namespace hatmatrix::subsets
