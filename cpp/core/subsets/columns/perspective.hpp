// The perspective bound. With E diagonal, E - C positive semidefinite, any u, and r = (E - C) u,
//
//     cost(D) >= -u'r + sum over D of (b_j + r_j)^2 / E_j.
//
// Updates only shrink C, so the root's E holds throughout, and each node improves its parent's u.
// The bound is tight where C is nearly diagonal, and not worth its time where it is far from that.
#pragma once

#include "core/subsets/columns/screen.hpp"

namespace hatmatrix::subsets {

class Perspective {
 public:
  void reserve(Index columns) {
    for (Doubles* values : {&by_slot_, &by_rank_}) values->resize(padded(columns));
    for (Integers* values : {&keys_, &places_}) values->resize(padded(columns) + kWidth);
  }

  // Finds E for the columns below rank `top`, and says whether it is close enough to C to pay.
  bool start(Node& root, Index top, Worker& worker);

  // Screens the node again after each step, and says whether a child is left.
  template <Index V>
  bool tighten(Node& node, Index top, int steps, const double* alone, const double* limits);

 private:
  bool is_above(double eigenvalue, Index count);

  Doubles by_slot_;
  Doubles by_rank_;
  Integers keys_;
  Integers places_;
  Lines scaled_;
  Lines factor_;
};

template <Index V>
bool Perspective::tighten(Node& node, Index top, int steps, const double* alone,
                          const double* limits) {
  using simd::store;
  constexpr double kStep = 0.7;
  const Index vectors = vectors_for<V>(node.count);
  Vectors<V> barred(vectors);
  Vectors<V> reciprocal(vectors);
  Vectors<V> r(vectors);
  double* u = node.multipliers.data();
  for (Index v = 0; v < vectors; ++v) {
    const Index at = v * kWidth;
    const auto live = (load(&node.rank[at]) < static_cast<double>(top)) & below(node.count, v);
    barred[v] = live ? Vec{} : simd::broadcast(kInfinity);
    reciprocal[v] = live ? 1 / simd::load(&node.cap[at]) : Vec{};
    store(u + at, live ? simd::load(u + at) : Vec{});
  }
  for (int step = 0;; ++step) {
    for (Index v = 0; v < vectors; ++v) {
      r[v] = simd::load(&node.cap[v * kWidth]) * simd::load(u + v * kWidth);
    }
    for (Index i = 0; i < top; ++i) {
      const double factor = u[node.order[i]];
      const double* row = node.inverse.matrix[i];
      for (Index v = 0; v < vectors; ++v) r[v] -= factor * simd::load(row + v * kWidth);
    }
    Vec base{};
    for (Index v = 0; v < vectors; ++v) {
      const Vec moved = simd::load(&node.inverse.vector[v * kWidth]) + r[v];
      base -= simd::load(u + v * kWidth) * r[v];
      r[v] = moved * reciprocal[v];
      store(&by_slot_[v * kWidth], moved * r[v] + barred[v]);
    }
    if (step > 0) {
      for (Index k = 0; k < top; ++k) by_rank_[k] = by_slot_[node.order[k]];
      const AdditiveBound bound{simd::sum(base), by_rank_.data(), by_rank_.data(), alone};
      if (!screen(node, top, bound, limits)) return false;
    }
    if (step == steps) return true;

    // Move u towards (b + r) / E on the cheapest columns, as many as the middle open size drops.
    rank_values<V>(by_slot_.data(), node.count, keys_.data(), places_.data());
    const double drops = 0.5 * static_cast<double>(node.drops.least + node.drops.most);
    for (Index v = 0; v < vectors; ++v) {
      const Vec part = simd::min(drops - load(&places_[v * kWidth]), simd::broadcast(1));
      const Vec old = simd::load(u + v * kWidth);
      store(u + v * kWidth, old + kStep * (simd::max(part, Vec{}) * r[v] - old));
    }
  }
}

}  // namespace hatmatrix::subsets
