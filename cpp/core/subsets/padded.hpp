// Arrays padded to whole vectors, so that no loop of the search needs a tail.
#pragma once

#include <algorithm>
#include <limits>

#include "core/simd.hpp"

namespace hatmatrix::subsets {

using simd::kWidth;
using simd::Vec;
using Doubles = AlignedVector<double>;

inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr Index padded(Index length) { return round_up(length, kWidth); }

// A matrix stored as padded lines. New lines are zero.
class Lines {
 public:
  Lines() = default;
  Lines(Index count, Index length) : stride_(padded(length)), data_(count * stride_) {}

  Index stride() const { return stride_; }
  double* operator[](Index line) { return data_.data() + line * stride_; }
  const double* operator[](Index line) const { return data_.data() + line * stride_; }

  void reserve(Index count) { data_.reserve(count * stride_); }
  void grow(Index count) {
    if (std::ssize(data_) < count * stride_) data_.resize(count * stride_);
  }
  // Keeps the memory, and so leaves stale (but finite) values in it.
  void reshape(Index count, Index length) {
    stride_ = padded(length);
    grow(count);
  }

 private:
  Index stride_ = 0;
  Doubles data_;
};

// These run on to the end of the last vector.
inline double dot(const double* a, const double* b, Index length) {
  Vec even{};
  Vec odd{};
  Index i = 0;
  for (; i + kWidth < length; i += 2 * kWidth) {
    even += simd::load(a + i) * simd::load(b + i);
    odd += simd::load(a + i + kWidth) * simd::load(b + i + kWidth);
  }
  if (i < length) even += simd::load(a + i) * simd::load(b + i);
  return simd::sum(even + odd);
}

// to = from + factor * step
inline void add_multiple(double* to, const double* from, double factor, const double* step,
                         Index length) {
  for (Index i = 0; i < length; i += kWidth) {
    simd::store(to + i, simd::load(from + i) + factor * simd::load(step + i));
  }
}

inline void add_multiple(double* to, double factor, const double* step, Index length) {
  add_multiple(to, to, factor, step, length);
}

// Overwrites the lower triangle of A with L, where A = L'L, or returns false if there is none.
inline bool factor_upwards(Lines& a, Index count) {
  for (Index i = count - 1; i >= 0; --i) {
    if (!(a[i][i] > 0)) return false;
    const double scale = 1 / std::sqrt(a[i][i]);
    for (Index j = 0; j <= i; ++j) a[i][j] *= scale;
    for (Index j = 0; j < i; ++j) add_multiple(a[j], -a[i][j], a[i], j + 1);
  }
  return true;
}

inline Vec lane_numbers() {
  Vec numbers{};
  for (Index lane = 0; lane < kWidth; ++lane) numbers[lane] = static_cast<double>(lane);
  return numbers;
}

inline double largest(Vec v) {
#if defined(__AVX512F__)
  v = simd::max(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = simd::max(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
#elif defined(__AVX2__)
  v = simd::max(v, __builtin_shufflevector(v, v, 2, 3, 0, 1));
#endif
  return std::max(v[0], v[1]);
}

}  // namespace hatmatrix::subsets
