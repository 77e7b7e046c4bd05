#include "core/subsets/likelihood/anchor.hpp"

#include <numeric>

namespace hatmatrix::subsets::likelihood {

using simd::load;
using simd::store;

constexpr double kMostStrain = 0.999;

void Parabola::drop(const Parabola& parent, std::span<const Index> slots,
                    std::span<const Index> kept) {
  const Index length = std::ssize(parent.b);
  c.reshape(length, length);
  b = parent.b;
  dropped = parent.dropped;
  deviance = parent.deviance;
  const Lines* from = &parent.c;
  for (; !slots.empty(); from = &c) {
    const Index k = slots.front();
    slots = slots.subspan(1);
    const double* pivot = (*from)[k];
    const double reciprocal = pivot[k] > 0 ? 1 / pivot[k] : 0;
    const auto sweep = [&](double* to, const double* line) {
      const double factor = line[k] * reciprocal;
      add_multiple(to, line, -factor, pivot, length);
      to[k] = factor;
    };
    deviance += b[k] * b[k] * reciprocal;
    sweep(b.data(), b.data());
    for (const Index j : slots) sweep(c[j], (*from)[j]);
    for (const Index j : kept) sweep(c[j], (*from)[j]);
    dropped.push_back(k);
  }
}

void Anchor::set(Fit& fit, const Problem& problem, const Terms& free, Parabola& parabola) {
  problem_ = &problem;
  places_.resize(problem.terms.size());
  starts_.assign(1, 0);
  for (const int t : free) {
    places_[t] = std::ssize(starts_) - 1;
    starts_.push_back(starts_.back() + problem.terms[t].width);
  }
  const Index count = starts_.back();
  numbers_.resize(count);
  std::iota(numbers_.begin(), numbers_.end(), 0);
  columns_ = fit.columns;
  in_play_ = fit.in_play;
  const Index first = std::ssize(columns_) - count;
  beta_.assign(fit.beta.begin() + first, fit.beta.end());
  optimum_ = fit.coefficients();
  for (Index k = 0; k < std::ssize(columns_); ++k) optimum_[columns_[k]] += fit.step[k];
  fit.invert_from(first, inverse_);
  combine_many(fit.lines, fit.dual.rows, inverse_, count, z_);
  fit.restore(inverse_);

  parabola.deviance = deviance = fit.least_deviance();
  parabola.dropped.clear();
  parabola.b.assign(padded(count), 0);
  parabola.c.reshape(count, count);
  for (Index k = 0; k < count; ++k) {
    parabola.b[k] = optimum_[columns_[first + k]];
    std::copy_n(inverse_[first + k], padded(count), parabola.c[k]);
  }
  std::swap(dual_, fit.dual);
  strain_ = fit.strain;
  low_.resize(dual_.rows);
  high_.resize(dual_.rows);
}

void Anchor::list_slots(const Terms& terms, std::vector<Index>& result) const {
  result.clear();
  for (const int t : terms) {
    for (const Index slot : slots(t)) result.push_back(slot);
  }
}

Coefficients Anchor::guess(const Parabola& parabola) const {
  Coefficients result = optimum_;
  Doubles v(parabola.b.size());
  for (const Index j : parabola.dropped) v[j] = parabola.b[j];
  for (Index k = 0; k < std::ssize(columns_); ++k) {
    result[columns_[k]] -= dot(inverse_[k], v.data(), std::ssize(v));
  }
  return result;
}

Anchor::Certificate Anchor::certify(const Parabola& parabola) {
  if (!can_certify()) return {0, kInfinity};
  lines_.clear();
  amounts_.clear();
  double gain = 0;
  for (const Index j : parabola.dropped) {
    lines_.push_back(z_[j]);
    amounts_.push_back(parabola.b[j]);
    gain += 2 * parabola.b[j] * beta_[j];
  }
  combine(lines_, dual_.rows, amounts_.data(), low_.data());
  auto [cost, strain] = dual_.price(low_.data(), 1);
  double share = 1;
  if (!(strain <= kMostStrain)) {
    // The strain is convex in the share.
    share = (kMostStrain - strain_) / (strain - strain_);
    cost = dual_.price(low_.data(), share).cost;
  }
  return {dual_.deviance + share * gain - cost - kDualMargin * (cost + std::abs(gain)), strain};
}

// By slot. Each term goes the way in which it costs most alone, and less far if others go that way.
Doubles Anchor::choose_multipliers(const Parabola& parabola, double price) {
  const Index terms = std::ssize(starts_) - 1;
  const Index count = starts_.back();
  Doubles v(padded(count));
  for (Index t = 0; t < terms; ++t) {
    const auto own = std::span(numbers_).subspan(starts_[t], width(t));
    alone_.drop(parabola, own, {});
    for (const Index j : own) v[j] = alone_.b[j];
    const double cost = alone_.deviance - parabola.deviance;
    // A term that is worth its price needs to show little more than that.
    const double wanted = 1.6 * price * static_cast<double>(problem_->size_of(1, width(t)));
    const double share = 1 - std::sqrt(std::max(1 - wanted / cost, 0.0));
    for (const Index j : own) v[j] *= share;
  }
  for (int round = 0; round < 3; ++round) {
    for (Index t = 0; t < terms; ++t) {
      double slope = 0;
      double bend = 0;
      for (Index j = starts_[t]; j < starts_[t + 1]; ++j) {
        slope += v[j] * parabola.b[j];
        bend += v[j] * dot(parabola.c[j], v.data(), count);
      }
      bend *= 1.1;  // a node cannot count on every negative clash
      const double share = bend > slope ? std::sqrt(std::max(slope, 0.0) / bend) : 1;
      for (Index j = starts_[t]; j < starts_[t + 1]; ++j) v[j] *= share;
    }
  }
  return v;
}

void Anchor::set_tally(const Parabola& parabola, const Sample& sample, double price, Index kept,
                       Tally& tally) {
  const Index terms = std::ssize(starts_) - 1;
  const Index rows = dual_.rows;
  const Doubles v = choose_multipliers(parabola, price);
  // Term t moves the rows by amounts_[t] * lines_[t].
  lines_.clear();
  amounts_.clear();
  wide_.reshape(starts_.back() - terms, rows);
  for (Index t = 0, wide = 0; t < terms; ++t) {
    std::vector<const double*> own;
    for (Index j = starts_[t]; width(t) > 1 && j < starts_[t + 1]; ++j) own.push_back(z_[j]);
    if (!own.empty()) combine(own, rows, &v[starts_[t]], wide_[wide]);
    lines_.push_back(own.empty() ? z_[starts_[t]] : wide_[wide++]);
    amounts_.push_back(own.empty() ? v[starts_[t]] : 1);
  }

  // The range of each row's move, and the share of the multipliers that keeps every mean possible.
  Vec room = simd::broadcast(1);
  for (Index i = 0; i < rows; i += kWidth) {
    Vec total{};
    Vec spread{};
    Vec squares{};
    Vec signed_squares{};
    for (Index t = 0; t < terms; ++t) {
      const Vec move = amounts_[t] * load(lines_[t] + i);
      total += move;
      spread += simd::abs(move);
      squares += move * move;
      signed_squares += move * simd::abs(move);
    }
    // The few terms that are kept can take only so much off the total.
    const auto most = [&](Vec sum_of_squares) {
      Vec root = simd::abs(sum_of_squares) * (static_cast<double>(kept) / 2);
      for (Index lane = 0; lane < kWidth; ++lane) root[lane] = std::sqrt(root[lane]);
      return root * (1 + kDualMargin);
    };
    const Vec low = simd::max((total - spread) / 2, total - most(squares + signed_squares));
    const Vec high = simd::min((total + spread) / 2, total + most(squares - signed_squares));
    store(&low_[i], low);
    store(&high_[i], high);
    const Vec rest = load(&dual_.rest[i]);
    const Vec fall = load(&dual_.falls[i]);
    const Vec rise = load(&dual_.rises[i]);
    room = simd::min(room, (1 - fall * rest) / simd::max(fall * high, simd::broadcast(kEpsilon)));
    room = simd::min(room, (1 + rise * rest) / simd::max(-rise * low, simd::broadcast(kEpsilon)));
  }
  const double share = kMostStrain * -largest(-room);

  constexpr double kReachOutOfPlay = 8;
  reach.assign(sample.rows, kReachOutOfPlay);
  const Index playing = in_play_.empty() ? rows : std::ssize(in_play_);
  for (Index i = 0; i < playing; ++i) {
    reach[in_play_.empty() ? i : in_play_[i]] = std::max(high_[i], -low_[i]);
  }
  tally.gains.assign(padded(terms), 0);
  tally.base = -kInfinity;
  clashes.reshape(terms, terms);
  if (!(can_certify() && share > 0)) return;

  for (Index i = 0; i < rows; i += kWidth) {
    const Vec rest = load(&dual_.rest[i]);
    store(&low_[i], simd::max(dual_.curvature(i, rest + share * load(&low_[i])),
                              dual_.curvature(i, rest + share * load(&high_[i]))));
  }
  lines_.push_back(dual_.rest.data());
  weighted_gram(lines_, rows, low_.data(), gram_);
  double size = gram_[terms][terms];
  for (Index t = 0; t < terms; ++t) {
    const double amount = amounts_[t] *= share;
    const double gain = 2 * share * simd::dot(&v[starts_[t]], &beta_[starts_[t]], width(t));
    tally.gains[t] = gain - amount * (2 * gram_[terms][t] + amount * gram_[t][t]);
    size += std::abs(gain) + amount * amount * gram_[t][t];
    clashes[t][t] = 0;
    for (Index u = 0; u < t; ++u) {
      clashes[t][u] = clashes[u][t] = 2 * amount * amounts_[u] * gram_[t][u];
    }
  }
  tally.base = dual_.deviance - gram_[terms][terms] - kDualMargin * size;
}

}  // namespace hatmatrix::subsets::likelihood
