// Vector tools for nodes of a few dozen columns. `V` is a node's length in vectors, known at
// compile time so that its vectors stay in registers, or 0 for a longer node.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include <bit>

#include "core/subsets/padded.hpp"

namespace hatmatrix::subsets {

using Integers = AlignedVector<std::int32_t>;

template <Index V>
constexpr Index vectors_for(Index count) {
  return V > 0 ? V : ceil_div(count, kWidth);
}

// Working vectors, not initialised.
template <Index V>
class Vectors {
 public:
  explicit Vectors(Index) {}
  Vec& operator[](Index v) { return data_[v]; }

 private:
  Vec data_[V];
};

template <>
class Vectors<0> {
 public:
  explicit Vectors(Index count)
      : heap_(count > kNear ? count : 0), data_(count > kNear ? heap_.data() : near_) {}
  Vec& operator[](Index v) { return data_[v]; }

 private:
  static constexpr Index kNear = 128 / kWidth;
  Vec near_[kNear];
  AlignedVector<Vec> heap_;
  Vec* data_;
};

// The lanes of vector `v` whose slots are below `count`.
inline simd::Mask below(Index count, Index v) {
  return lane_numbers() < static_cast<double>(count - v * kWidth);
}

// Moves every lane up by one, taking the first from the top of `lower`.
template <std::size_t... kLane>
inline Vec shifted(Vec lower, Vec v, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(lower, v, (kLane + kWidth - 1)...);
}
inline Vec shifted(Vec lower, Vec v) {
  return shifted(lower, v, std::make_index_sequence<kWidth>());
}

// One bit for each lane.
inline std::uint64_t at_most(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LE_OQ));
#elif defined(__SSE2__)
  return _mm_movemask_pd(_mm_cmple_pd(a, b));
#else
  return (a[0] <= b[0] ? 1 : 0) + (a[1] <= b[1] ? 2 : 0);
#endif
}

using Keys = std::int32_t __attribute__((vector_size(sizeof(Vec)), may_alias));
using HalfKeys = std::int32_t __attribute__((vector_size(sizeof(Vec) / 2), may_alias));

inline Vec load(const std::int32_t* integers) {
  return __builtin_convertvector(*reinterpret_cast<const HalfKeys*>(integers), Vec);
}

// Ranks positive values by counting, without a branch. A key is a value's leading bits and then its
// slot, so the ranks are distinct, and may misplace values that nearly tie. No bound depends on the
// order being exact. Both arrays of integers run to an even number of vectors.
template <Index V>
void rank_values(const double* values, Index count, std::int32_t* keys, std::int32_t* ranks) {
  const Index vectors = vectors_for<V>(count);
  const int slot_bits = static_cast<int>(std::bit_ceil(static_cast<unsigned>(vectors * kWidth)));
  for (Index at = 0; at < vectors * kWidth; at += kWidth) {
    const auto bits = reinterpret_cast<simd::Mask>(simd::load(values + at));
    const auto slots = __builtin_convertvector(lane_numbers(), HalfKeys) + static_cast<int>(at);
    *reinterpret_cast<HalfKeys*>(keys + at) =
        (__builtin_convertvector(bits >> 32, HalfKeys) & -slot_bits) | slots;
  }
  constexpr Index kTogether = V > 0 ? (V + 1) / 2 : 1;
  for (Index first = 0; 2 * first < vectors; first += kTogether) {
    const Keys* own = reinterpret_cast<const Keys*>(keys) + first;
    Keys smaller[kTogether] = {};
    for (Index j = 0; j < count; ++j) {
      for (Index v = 0; v < kTogether; ++v) smaller[v] -= own[v] > keys[j];
    }
    for (Index v = 0; v < kTogether; ++v) reinterpret_cast<Keys*>(ranks)[first + v] = smaller[v];
  }
}

}  // namespace hatmatrix::subsets
