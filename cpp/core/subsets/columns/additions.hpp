// The other way to see a node: G = inv(C), the cross-products that the fixed columns leave of the
// free ones, and z = Gb, theirs with the response. Dropping a column leaves G as it is, and fixing
// one is a Cholesky step.
//
// Most nodes of a hard search must drop all but one or two of their columns, which would take long
// chains of drops. G tries those additions directly, by the test of enumeration.hpp.
#pragma once

#include "core/subsets/columns/node.hpp"

namespace hatmatrix::subsets {

inline constexpr Index kMostAdditions = 2;

// Makes node.gram from node.inverse, unless rounding would make it too blunt to be of use.
bool build_gram(Node& node, Lines& scratch, Worker& worker);

// Copies the parent's G, before any of the node's own columns has been taken out.
template <Index V>
void inherit_gram(Node& node, const Node& parent) {
  const Index length = vectors_for<V>(node.count) * kWidth;
  node.gram.reserve(node.count);
  node.gram.rss = parent.gram.rss;
  for (Index at = 0; at < length; at += kWidth) {
    simd::store(&node.gram.vector[at], simd::load(&parent.gram.vector[at]));
    simd::store(&node.gram.diagonal[at], simd::load(&parent.gram.diagonal[at]));
  }
  for (Index k = 0; k < node.count; ++k) {
    const double* from = parent.gram.matrix[parent.rank[node.order[k]]];
    double* to = node.gram.matrix[k];
    for (Index at = 0; at < length; at += kWidth) simd::store(to + at, simd::load(from + at));
  }
}

// Fixes the pivot, for the rows from `first_row` on. Returns false if it is lost in rounding.
template <Index V>
bool fix_pivot(Node& node, Index first_row) {
  Form& gram = node.gram;
  if (!(gram.pivot_diagonal > 0)) return false;
  const Index vectors = vectors_for<V>(node.count);
  const double reciprocal = 1 / gram.pivot_diagonal;
  Vectors<V> a(vectors);
  for (Index v = 0; v < vectors; ++v) {
    const Index at = v * kWidth;
    const Vec entry = below(node.count, v) ? simd::load(gram.pivot_row + at) : Vec{};
    a[v] = entry * reciprocal;
    simd::store(&gram.vector[at], simd::load(&gram.vector[at]) - a[v] * gram.pivot_entry);
    simd::store(&gram.diagonal[at], simd::load(&gram.diagonal[at]) - a[v] * entry);
  }
  gram.rss -= gram.pivot_entry * gram.pivot_entry * reciprocal;
  for (Index i = first_row; i < node.count; ++i) {
    const double factor = gram.pivot_row[node.order[i]];
    double* row = gram.matrix[i];
    for (Index v = 0; v < vectors; ++v) {
      simd::store(row + v * kWidth, simd::load(row + v * kWidth) - factor * a[v]);
    }
  }
  return true;
}

// Whether adding some one or two of the free columns may lower the RSS by `fall`, which is
// positive.
template <Index V>
bool may_add(const Node& node, Index additions, double fall, double* scratch) {
  const Form& gram = node.gram;
  const Index vectors = vectors_for<V>(node.count);
  const double reciprocal = 1 / fall;
  Vectors<V> w(vectors);
  Vectors<V> margin(vectors);
  std::uint64_t alone = 0;
  for (Index v = 0; v < vectors; ++v) {
    const Vec z = simd::load(&gram.vector[v * kWidth]);
    w[v] = z * reciprocal;
    margin[v] = simd::load(&gram.diagonal[v * kWidth]) - z * w[v];
    simd::store(scratch + v * kWidth, margin[v]);
    alone |= at_most(below(node.count, v) ? margin[v] : simd::broadcast(1), Vec{});
  }
  if (alone != 0 || additions == 1) return alone != 0;

  // Minus the determinants, below the diagonal.
  Vec worst = simd::broadcast(-1);
#pragma GCC unroll 8
  for (Index block = 0; block < vectors; ++block) {
    for (Index j = block * kWidth; j < std::min(node.count, (block + 1) * kWidth); ++j) {
      const double* row = gram.matrix[node.rank[j]];
      const auto excess = [&](Index v) {
        const Vec entry = simd::load(row + v * kWidth) - gram.vector[j] * w[v];
        return entry * entry - scratch[j] * margin[v];
      };
      Vec of_row = below(j, block) ? excess(block) : simd::broadcast(-1);
      for (Index v = 0; v < block; ++v) of_row = simd::max(of_row, excess(v));
      worst = simd::max(worst, of_row);
    }
  }
  return at_most(Vec{}, worst) != 0;
}

}  // namespace hatmatrix::subsets
