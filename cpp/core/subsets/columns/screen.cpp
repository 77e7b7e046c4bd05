#include "core/subsets/columns/screen.hpp"

namespace hatmatrix::subsets {
namespace {

// Lanes count the columns that are kept, since most nodes of a hard search keep only a few. `V`
// vectors hold `lanes` of them.
template <Index V>
bool screen_lanes(Node& node, Index top, Index lanes, const AdditiveBound& bound,
                  const double* limits) {
  const Index vectors = vectors_for<V>(lanes);
  const Index most_drops = node.drops.most;
  const double rss = node.inverse.rss;
  // The vectors that matter after k columns.
  const auto first = [&](Index k) {
    return V > 0 ? 0 : std::max<Index>(k - most_drops, 0) / kWidth;
  };
  const auto end = [&](Index k) { return V > 0 ? V : std::min(vectors, k / kWidth + 1); };

  // Lane c: the least sum of all but c of the shares so far.
  Vectors<V> sums(vectors);
  for (Index v = 0; v < vectors; ++v) sums[v] = below(1, v) ? Vec{} : simd::broadcast(kInfinity);
  const auto admit = [&](Index k) {
    for (Index v = end(k + 1) - 1; v >= first(k); --v) {
      const Vec kept = shifted(v > 0 ? sums[v - 1] : simd::broadcast(kInfinity), sums[v]);
      sums[v] = simd::min(sums[v] + bound.share[k], kept);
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
    Sizes kept{top, -1};
    for (Index from = first(k); from < end(k); from += kVectorsPerWord) {
      std::uint64_t bits = 0;
      for (Index v = from; v < std::min(end(k), from + kVectorsPerWord); ++v) {
        const Vec room = simd::load(limits - 1 - k + v * kWidth) - rss;
        bits |= at_most(simd::max(sums[v] + last, alone), room) << ((v - from) * kWidth);
      }
      const Index least = from * kWidth + std::countr_zero(bits);
      kept.least = bits != 0 ? std::min(kept.least, least) : kept.least;
      kept.most = bits != 0 ? from * kWidth + 63 - std::countl_zero(bits) : kept.most;
    }
    const Sizes open{std::max(k - kept.most, node.open[k].least),
                     std::min(k - kept.least, node.open[k].most)};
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

}  // namespace

bool screen(Node& node, Index top, const AdditiveBound& bound, const double* limits) {
  const Index lanes = top - node.drops.least + 1;
  if (lanes <= 2 * kWidth) return screen_lanes<2>(node, top, lanes, bound, limits);
  if (lanes <= 4 * kWidth) return screen_lanes<4>(node, top, lanes, bound, limits);
  return screen_lanes<0>(node, top, lanes, bound, limits);
}

}  // namespace hatmatrix::subsets
