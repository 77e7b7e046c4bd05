// The vector type that every kernel is written over. Its width follows the instruction set that
// this copy of the core is compiled for. Arithmetic, comparisons and ?: work lane by lane, and
// a * b + c fuses where the CPU can.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/view.hpp"

namespace hatmatrix::simd {

#if defined(__AVX512F__)
inline constexpr Index kWidth = 8;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr Index kWidth = 4;
inline constexpr int kRegisters = 16;
#else
inline constexpr Index kWidth = 2;
inline constexpr int kRegisters = 16;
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

}  // namespace hatmatrix::simd
