// Turns a bound that adds up over the dropped columns into the sizes left open for each child.
#pragma once

#include "core/subsets/columns/node.hpp"

namespace hatmatrix::subsets {

// Dropping a set costs at least `base`, plus `last` of its strongest column, plus `share` of each
// other. It also costs at least `alone` of its strongest. The arrays are by rank.
struct AdditiveBound {
  double base;
  const double* share;
  const double* last;
  const double* alone;
};

// Narrows node.open for the children below rank `top`, and says whether any is left. limits[q] is
// the RSS to reach after q more drops.
template <Index V>
bool screen(Node& node, Index top, const AdditiveBound& bound, const double* limits) {
  const Index vectors = vectors_for<V>(node.drops.most);
  // Lane q: the least sum of q shares so far, and what a child with q more drops may cost.
  Vectors<V> sums(vectors);
  Vectors<V> slack(vectors);
  for (Index v = 0; v < vectors; ++v) {
    sums[v] = below(1, v) ? Vec{} : simd::broadcast(kInfinity);
    const Vec room = simd::load(limits + 1 + v * kWidth) - node.inverse.rss;
    slack[v] = below(node.drops.most, v) & ~below(node.drops.least - 1, v)
                   ? room
                   : simd::broadcast(-kInfinity);
  }
  const auto admit = [&](Index k) {
    for (Index v = vectors - 1; v >= 0; --v) {
      const Vec fewer = shifted(v > 0 ? sums[v - 1] : simd::broadcast(kInfinity), sums[v]);
      sums[v] = simd::min(sums[v], fewer + bound.share[k]);
    }
  };

  constexpr Index kVectorsPerWord = 64 / kWidth;
  Index k = 0;
  for (; k < node.last_child; ++k) admit(k);
  Index last_child = top;
  Sizes all{top, -1};
  for (; k < top; ++k) {
    const double last = bound.base + bound.last[k];
    const Vec alone = simd::broadcast(bound.alone[k]);
    Sizes open{top, -1};
    for (Index from = 0; from < vectors; from += kVectorsPerWord) {
      std::uint64_t bits = 0;
      for (Index v = from; v < std::min(vectors, from + kVectorsPerWord); ++v) {
        bits |= at_most(simd::max(sums[v] + last, alone), slack[v]) << ((v - from) * kWidth);
      }
      const Index least = from * kWidth + std::countr_zero(bits);
      open.least = bits != 0 ? std::min(open.least, least) : open.least;
      open.most = bits != 0 ? from * kWidth + 63 - std::countl_zero(bits) : open.most;
    }
    open = {std::max(open.least, node.open[k].least), std::min(open.most, node.open[k].most)};
    node.open[k] = open;
    const bool alive = !open.empty();
    last_child = std::min(last_child, alive ? k : top);
    all = {std::min(all.least, alive ? open.least : top),
           std::max(all.most, alive ? open.most : -1)};
    admit(k);
  }
  node.last_child = last_child;
  node.drops = {all.least + 1, all.most + 1};
  return last_child < top;
}

}  // namespace hatmatrix::subsets
