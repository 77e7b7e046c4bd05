// The vector type that every kernel is written over. Its width follows the instruction set that
// this copy of the core is compiled for. Arithmetic, comparisons and ?: work lane by lane, and
// a * b + c fuses where the CPU can.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "core/view.hpp"

namespace hatmatrix::simd {

#if defined(__AVX512F__)
inline constexpr Index kWidth = 8;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr Index kWidth = 4;
inline constexpr int kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr Index kWidth = 2;
inline constexpr int kRegisters = 32;
#else
inline constexpr Index kWidth = 2;
inline constexpr int kRegisters = 16;
#endif

// A tile of sums that is four wide keeps the CPU busy if it is this many vectors high. Large Arm
// cores have 16 multiply-adds under way at once. On x86, 12 sums and their factors fill AVX2's
// registers, and are enough.
#if defined(__aarch64__)
inline constexpr Index kTileHeight = 4;
#else
inline constexpr Index kTileHeight = 3;
#endif

using Vec = double __attribute__((vector_size(kWidth * sizeof(double))));
using Mask = std::int64_t __attribute__((vector_size(kWidth * sizeof(double))));

inline Vec broadcast(double value) { return value - Vec{}; }

inline Vec load(const double* from) {
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store(double* to, Vec value) {
  // A typed store, unlike memcpy, tells the compiler that it cannot overwrite pointers or sizes.
  using Unaligned = double __attribute__((vector_size(sizeof(Vec)), aligned(sizeof(double))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

// Stops the compiler from loading a value afresh for each of its uses. Only x86 tempts it to, since
// only there can arithmetic read memory.
inline void keep_in_register([[maybe_unused]] Vec& value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
}

// Has memory fetch the same place in a span of the next tile, while the arithmetic goes on.
inline void prefetch(const char* span, Index row) {
  __builtin_prefetch(span + row * static_cast<Index>(sizeof(double)), 0, 2);
}

// These give b if either is NaN, which bounds rely on. Neither of Arm's own maxima does that.
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }
inline Vec abs(Vec a) { return reinterpret_cast<Vec>(reinterpret_cast<Mask>(a) & INT64_MAX); }

inline double sum(Vec v) {
#if defined(__AVX512F__)
  v += __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3);
  v += __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5);
#elif defined(__AVX2__)
  v += __builtin_shufflevector(v, v, 2, 3, 0, 1);
#endif
  return v[0] + v[1];
}

inline bool any(Mask mask) {
  std::int64_t found = 0;
  for (Index lane = 0; lane < kWidth; ++lane) found |= mask[lane];
  return found != 0;
}

// One round of a transposition: swaps the blocks of kSize lanes that lie off the diagonal.
template <Index kSize, std::size_t... kLane>
inline void swap_blocks(Vec& a, Vec& b, std::index_sequence<kLane...>) {
  const Vec low =
      __builtin_shufflevector(a, b, (kLane & kSize ? kLane + kWidth - kSize : kLane)...);
  b = __builtin_shufflevector(a, b, (kLane & kSize ? kLane + kWidth : kLane + kSize)...);
  a = low;
}

template <Index kSize = 1>
inline void transpose(Vec (&square)[kWidth]) {
  if constexpr (kSize < kWidth) {
#pragma GCC unroll 8
    for (Index k = 0; k < kWidth; ++k) {
      if ((k & kSize) == 0) {
        swap_blocks<kSize>(square[k], square[k + kSize], std::make_index_sequence<kWidth>());
      }
    }
    transpose<2 * kSize>(square);
  }
}

// Four numbers, at any width. Pass it by reference: its calling convention varies.
using Quad = double __attribute__((vector_size(4 * sizeof(double))));

// The sums of four vectors, for little more than the cost of one.
inline void sum_each(Vec a, Vec b, Vec c, Vec d, Quad& sums) {
  swap_blocks<1>(a, b, std::make_index_sequence<kWidth>());
  swap_blocks<1>(c, d, std::make_index_sequence<kWidth>());
  a += b;
  c += d;
#if defined(__AVX2__)
  swap_blocks<2>(a, c, std::make_index_sequence<kWidth>());
  a += c;
#endif
#if defined(__AVX512F__)
  sums = __builtin_shufflevector(a, a, 0, 1, 2, 3) + __builtin_shufflevector(a, a, 4, 5, 6, 7);
#elif defined(__AVX2__)
  sums = a;
#else
  sums = Quad{a[0], a[1], c[0], c[1]};
#endif
}

// Of vectors of any length and alignment.
inline double dot(const double* a, const double* b, Index count) {
  Vec even{};
  Vec odd{};
  Index i = 0;
  for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
    even += load(a + i) * load(b + i);
    odd += load(a + i + kWidth) * load(b + i + kWidth);
  }
  double total = sum(even + odd);
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

inline void add_multiple(double* __restrict to, double factor, const double* from, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
}

// The power of two that brings a size near 1.
inline double unit_for(double size) {
  return size > 0 ? std::ldexp(1.0, -std::clamp(std::ilogb(size), -1000, 1000)) : 1;
}

// The Euclidean length, by the slow and safe way only where squares may have left the range.
inline double length(const double* values, Index count) {
  const double plain = dot(values, values, count);
  if (!(plain < 1e-280 || plain > 1e280)) return std::sqrt(plain);
  const double unit = plain < 1 ? 0x1p600 : 0x1p-600;
  Vec sums{};
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth)
    sums += (load(values + i) * unit) * (load(values + i) * unit);
  double squares = sum(sums);
  for (; i < count; ++i) squares += (values[i] * unit) * (values[i] * unit);
  return std::sqrt(squares) / unit;
}

}  // namespace hatmatrix::simd
