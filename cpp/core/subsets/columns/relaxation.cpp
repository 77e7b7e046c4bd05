#include "core/subsets/columns/relaxation.hpp"

namespace hatmatrix::subsets {
namespace {

using simd::store;

// Only speed depends on these, and not sharply.
constexpr double kBarrierPerGap = 0.6;
constexpr double kBarrierPerPrice = 0.5;
constexpr double kLongestStep = 3;  // in the barrier's own metric
constexpr int kMostHalvings = 8;

// Steps end when one promises less than this share of the gap.
struct Effort {
  int steps;
  double least_promise;
};
constexpr Effort kFromScratch{40, 0.03};
constexpr Effort kFromParent{8, 1.4};

}  // namespace

// The room that each further drop brings.
double Relaxation::slope(Sizes sizes) const {
  const Index steps = std::max<Index>(sizes.most - sizes.least, 1);
  return (room(sizes.least) - room(sizes.most)) / static_cast<double>(steps);
}

double Relaxation::sag(Sizes sizes) const {
  const double fall = slope(sizes);
  double sag = 0;
  for (Index size = sizes.least + 1; size < sizes.most; ++size) {
    const double line = room(sizes.most) + fall * static_cast<double>(sizes.most - size);
    sag = std::max(sag, std::abs(line - room(size)));
  }
  return sag;
}

// Factors K, or returns false if it is not definite.
bool Relaxation::evaluate(const Multipliers& point) {
  const auto m = static_cast<double>(count_);
  // No entry of a definite K exceeds 1, so this covers forming it, factoring it and solving by it.
  const double lowering = 4 * kEpsilon * (m + 2) * (m + 2);
  worker_.spend(count_ * count_ * count_ / 4);
  k_.reshape(count_);
  e_.assign(k_.order(), 0);
  const double* a = point.a.data();
  for (Index i = 0; i < count_; ++i) {
    double* row = k_.row(i);
    const double* c = node_->c[i];
    const double factor = -a[i];
    Index j = Cholesky::start_of(i);
    for (; j < count_; j += kWidth) store(row + j, factor * simd::load(a + j) * simd::load(c + j));
    for (; j < k_.order(); j += kWidth) store(row + j, Vec{});
    row[i] += 1 - lowering;
    e_[i] = point.s - a[i] * node_->b[i];
  }
  if (!k_.factor()) return false;
  k_.forward(e_.data());
  misfit_ = dot(e_.data(), e_.data(), count_) * (1 + lowering);
  return std::isfinite(misfit_);
}

double Relaxation::bound(Index size, double s) const {
  return static_cast<double>(node_->size - size) * s * s * (1 - 4 * kEpsilon) - misfit_;
}

// At the worse end.
double Relaxation::gap(Sizes sizes, double s) const {
  return std::max(room(sizes.least) - bound(sizes.least, s),
                  room(sizes.most) - bound(sizes.most, s));
}

Sizes Relaxation::narrow(Sizes sizes, double s) const {
  const auto closed = [&](Index size) { return std::max(bound(size, s), 0.0) > room(size); };
  while (!sizes.empty() && closed(sizes.most)) --sizes.most;
  while (!sizes.empty() && closed(sizes.least)) ++sizes.least;
  return sizes;
}

// Finds Newton's step, as relative changes in a and s, and returns the rise that it promises. All
// is in units of s^2. With T = inv(K) - I, shares t and B = t^2 + mu diag(T), half the gradient in
// a is t - B, and half the Hessian is -(1 - 2t) T (1 - 2t) - 2 mu T o T - diag(B).
double Relaxation::find_direction(const Multipliers& point, Sizes sizes, double barrier) {
  const Index order = k_.order();
  const double price = point.price();
  const double mu = barrier / price;
  worker_.spend(count_ * count_ * count_);
  k_.invert(inverse_);
  shares_ = e_;
  k_.backward(shares_.data());
  for (Doubles* values : {&slant_, &direction_, &border_}) values->assign(order, 0);
  std::fill_n(border_.begin(), count_, 1.0);
  k_.forward(border_.data());
  k_.backward(border_.data());
  for (Index j = 0; j < count_; ++j) {
    shares_[j] = 1 - shares_[j] / point.s;
    slant_[j] = 1 - 2 * shares_[j];
    inverse_[j][j] -= 1;
  }

  hessian_.reshape(count_);
  double kept = 0;
  double corner = 0;
  for (Index i = 0; i < count_; ++i) {
    double* row = hessian_.row(i);
    const double* from = inverse_[i];
    const double slant = slant_[i];
    for (Index j = Cholesky::start_of(i); j < order; j += kWidth) {
      const Vec entry = simd::load(from + j);
      store(row + j, entry * (slant * simd::load(&slant_[j]) + 2 * mu * entry));
    }
    const double moment = shares_[i] * shares_[i] + mu * from[i];
    row[i] += moment;
    direction_[i] = shares_[i] - moment;
    kept += shares_[i];
    corner += border_[i] - 1 + moment;
    border_[i] = slant * (border_[i] - 1) - moment;
  }
  if (!hessian_.factor()) return 0;
  hessian_.forward(direction_.data());
  hessian_.forward(border_.data());

  // The price goes to the slope of the limits, unless the shares would then add up to a size that
  // is not open.
  const double curvature = corner - dot(border_.data(), border_.data(), order);
  const double size = static_cast<double>(node_->size - count_) + kept -
                      dot(border_.data(), direction_.data(), order);
  if (!(curvature > 0)) return 0;
  const double to_slope = (slope(sizes) / price - 1) / 2;
  price_step_ = std::clamp(to_slope, (size - static_cast<double>(sizes.most)) / curvature,
                           (size - static_cast<double>(sizes.least)) / curvature);
  price_step_ = std::clamp(price_step_, -0.3, 1.0);  // keeps the price positive
  const double promise =
      dot(direction_.data(), direction_.data(), order) + price_step_ * price_step_ * curvature;
  add_multiple(direction_.data(), -price_step_, border_.data(), order);
  hessian_.backward(direction_.data());
  return promise * price;
}

// Goes as far along the direction as is a gain, if any length is.
bool Relaxation::step(Multipliers& point, Sizes sizes, double barrier, double promise) {
  const auto merit = [&](double s) { return barrier * k_.log_determinant() - gap(sizes, s); };
  const double before = merit(point.s);
  trial_ = point;
  double length = std::min(1.0, kLongestStep / std::sqrt(promise / barrier));
  for (int attempt = 0; attempt < kMostHalvings; ++attempt, length /= 2) {
    const double growth = std::sqrt(1 + 2 * length * price_step_);
    trial_.s = point.s * growth;
    for (Index j = 0; j < count_; ++j) {
      const double factor = (1 + length * (direction_[j] + price_step_)) / growth;
      // T loses its digits where a is nearly zero.
      constexpr double kLeast = 1e-8;
      const double a = point.a[j] * factor;
      trial_.a[j] = a * a * node_->c[j][j] > kLeast ? a : point.a[j];
    }
    if (evaluate(trial_) && merit(trial_.s) > before) {
      std::swap(point, trial_);
      return true;
    }
  }
  return false;
}

// At a point where the trace of ACA is a half, so that K is definite.
bool Relaxation::start(Multipliers& point, Sizes sizes) {
  const auto m = static_cast<double>(count_);
  for (Index j = 0; j < count_; ++j) {
    point.a[j] = std::copysign(1 / std::sqrt(2 * m * node_->c[j][j]), node_->b[j]);
  }
  point.s = std::sqrt(room(sizes.least) / m);
  return point.s > 0 && evaluate(point);
}

Sizes Relaxation::tighten(const Inverse& node, Sizes sizes, Multipliers& point) {
  node_ = &node;
  count_ = std::ssize(node.free);
  point.gap = kInfinity;
  if (!std::isfinite(slope(sizes))) return sizes;
  const bool inherited = point.s > 0 && evaluate(point);
  if (!inherited && !start(point, sizes)) return sizes;
  const Effort effort = inherited ? kFromParent : kFromScratch;
  bool worthwhile = true;
  for (int steps = 0;; ++steps) {
    sizes = narrow(sizes, point.s);
    if (sizes.empty()) return sizes;
    point.gap = gap(sizes, point.s);
    if (!worthwhile || steps == effort.steps) return sizes;
    const double barrier = std::max(kBarrierPerGap * point.gap, kBarrierPerPrice * point.price()) /
                           static_cast<double>(count_);
    const double promise = find_direction(point, sizes, barrier);
    if (!(promise > 0) || !step(point, sizes, barrier, promise)) return sizes;
    worthwhile = promise >= effort.least_promise * gap(sizes, point.s);
  }
}

}  // namespace hatmatrix::subsets
