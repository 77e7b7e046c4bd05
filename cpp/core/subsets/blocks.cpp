#include "core/subsets/blocks.hpp"

#include <cmath>

namespace hatmatrix::subsets {
namespace {

// The shape of a tile of sums.
constexpr Index kLines = 4;
constexpr Index kVectors = simd::kTileHeight;

template <Index kCount, Index kLength>
void add_tile(Stripe<double> targets, double sign, Stripe<const double> factors,
              Stripe<const double> sources, Index depth) {
  Vec sums[kCount][kLength] = {};
  for (Index l = 0; l < depth; ++l) {
    Vec source[kLength];
    for (Index v = 0; v < kLength; ++v) source[v] = simd::load(sources[l] + v * kWidth);
#pragma GCC unroll 4
    for (Index i = 0; i < kCount; ++i) {
      for (Index v = 0; v < kLength; ++v) sums[i][v] += factors[l][i] * source[v];
    }
  }
#pragma GCC unroll 4
  for (Index i = 0; i < kCount; ++i) {
    for (Index v = 0; v < kLength; ++v) {
      double* target = targets[i] + v * kWidth;
      simd::store(target, simd::load(target) + sign * sums[i][v]);
    }
  }
}

template <Index kCount>
void add_lines(Stripe<double> targets, double sign, Stripe<const double> factors,
               Stripe<const double> sources, Shape shape) {
  const auto tile = [&]<Index kLength>(Index at) {
    add_tile<kCount, kLength>({targets.data + at, targets.stride}, sign, factors,
                              {sources.data + at, sources.stride}, shape.depth);
  };
  Index at = 0;
  for (; at + (kVectors - 1) * kWidth < shape.length; at += kVectors * kWidth) {
    tile.template operator()<kVectors>(at);
  }
  for (; at < shape.length; at += kWidth) tile.template operator()<1>(at);
}

template <Index kDepth, Index kCount>
void cross_tile(Stripe<double> products, Stripe<const double> sources, Stripe<const double> others,
                Index length) {
  Vec sums[kDepth][kCount] = {};
  for (Index at = 0; at < length; at += kWidth) {
    Vec source[kDepth];
    for (Index l = 0; l < kDepth; ++l) source[l] = simd::load(sources[l] + at);
#pragma GCC unroll 4
    for (Index i = 0; i < kCount; ++i) {
      const Vec other = simd::load(others[i] + at);
      for (Index l = 0; l < kDepth; ++l) sums[l][i] += source[l] * other;
    }
  }
#pragma GCC unroll 4
  for (Index l = 0; l < kDepth; ++l) {
#pragma GCC unroll 4
    for (Index i = 0; i < kCount; ++i) products[l][i] = simd::sum(sums[l][i]);
  }
}

}  // namespace

void add_products(Stripe<double> targets, double sign, Stripe<const double> factors,
                  Stripe<const double> sources, Shape shape) {
  // So few sources at a time that they stay in the cache while the targets go by.
  constexpr Index kMostDepth = 32;
  for (Index l = 0; l < shape.depth; l += kMostDepth) {
    const Shape part{shape.count, std::min(kMostDepth, shape.depth - l), shape.length};
    const auto lines = [&]<Index kCount>(Index i) {
      add_lines<kCount>({targets[i], targets.stride}, sign, {factors[l] + i, factors.stride},
                        {sources[l], sources.stride}, part);
    };
    Index i = 0;
    for (; i + kLines <= shape.count; i += kLines) lines.template operator()<kLines>(i);
    for (; i < shape.count; ++i) lines.template operator()<1>(i);
  }
}

void cross_products(Stripe<double> products, Stripe<const double> sources,
                    Stripe<const double> others, Shape shape) {
  const auto with_others = [&]<Index kCount>(Index i) {
    const auto tile = [&]<Index kDepth>(Index l) {
      cross_tile<kDepth, kCount>({products[l] + i, products.stride}, {sources[l], sources.stride},
                                 {others[i], others.stride}, shape.length);
    };
    Index l = 0;
    for (; l + kVectors <= shape.depth; l += kVectors) tile.template operator()<kVectors>(l);
    for (; l < shape.depth; ++l) tile.template operator()<1>(l);
  };
  Index i = 0;
  for (; i + kLines <= shape.count; i += kLines) with_others.template operator()<kLines>(i);
  for (; i < shape.count; ++i) with_others.template operator()<1>(i);
}

Index whiten(Stripe<double> lines, Index width, Index length, double negligible) {
  constexpr Index kStep = 8;  // a whole number of vectors
  Index rank = 0;
  for (Index first = 0; first < width; first += kStep) {
    const Index end = std::min(first + kStep, width);
    const Stripe<const double> above{lines.data + first, lines.stride};
    add_products({lines[first] + first, lines.stride}, -1, above, above,
                 {end - first, first, length - first});
    for (Index i = first; i < end; ++i) {
      double* line = lines[i];
      const bool counts = line[i] > negligible;
      const double scale = counts ? 1 / std::sqrt(line[i]) : 0;
      rank += counts ? 1 : 0;
      std::fill(line + first, line + i, 0.0);
      for (Index at = first; at < length; at += kWidth) {
        simd::store(line + at, simd::load(line + at) * scale);
      }
      for (Index below = i + 1; below < end; ++below) {
        add_multiple(lines[below] + first, -line[below], line + first, length - first);
      }
    }
  }
  return rank;
}

}  // namespace hatmatrix::subsets
