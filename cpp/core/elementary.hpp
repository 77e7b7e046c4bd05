// The exponential and the logarithm on vectors, to a few units in the last place. Likelihoods spend
// much of their time here, so these are inlined, and serve only the ranges that are needed.
#pragma once

#include <array>
#include <numbers>

#include "core/simd.hpp"

namespace hatmatrix::simd {

// The sum of coefficients[k] x^k. Even and odd powers go side by side, which halves the wait.
template <std::size_t kCount>
inline Vec polynomial(Vec x, const std::array<double, kCount>& coefficients) {
  static_assert(kCount % 2 == 0);
  const Vec square = x * x;
  Vec even = broadcast(coefficients[kCount - 2]);
  Vec odd = broadcast(coefficients[kCount - 1]);
#pragma GCC unroll 8
  for (std::size_t k = kCount - 2; k > 0; k -= 2) {
    even = even * square + coefficients[k - 2];
    odd = odd * square + coefficients[k - 1];
  }
  return even + x * odd;
}

// For x from -700 to 700, as 2^k exp(x - k log 2).
inline Vec exp(Vec x) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves a whole number in the last bits
  constexpr double kLogTwoHigh = 0x1.62e42feep-1;
  constexpr double kLogTwoLow = 0x1.a39ef35793c76p-33;
  static constexpr auto kSeries = [] {
    std::array<double, 14> series{1};
    for (std::size_t k = 1; k < series.size(); ++k) {
      series[k] = series[k - 1] / static_cast<double>(k);
    }
    return series;
  }();
  const Vec shifted = x * std::numbers::log2e + kRounder;
  const Vec whole = shifted - kRounder;
  const Vec rest = x - whole * kLogTwoHigh - whole * kLogTwoLow;
  const Mask power = ((reinterpret_cast<Mask>(shifted) + 1023) & 2047) << 52;
  return polynomial(rest, kSeries) * reinterpret_cast<Vec>(power);
}

// log(1 + x) for x from 0 to 1, as 2 atanh(s), about 1 or about 2.
inline Vec log_one_plus(Vec x) {
  static constexpr auto kSeries = [] {
    std::array<double, 10> series{};
    for (std::size_t k = 0; k < series.size(); ++k) series[k] = 2 / static_cast<double>(2 * k + 1);
    return series;
  }();
  const Vec halved = x > std::numbers::sqrt2 - 1 ? broadcast(1) : Vec{};
  const Vec s = (x - halved) / (x + 2 + halved);
  return halved * std::numbers::ln2 + s * polynomial(s * s, kSeries);
}

}  // namespace hatmatrix::simd
