// Eigenvectors are worked on a few at a time, side by side in the lanes of a row of vectors.
#pragma once

#include <array>

#include "core/simd.hpp"

namespace hatmatrix::spectrum {

inline constexpr Index kVectors = simd::kTileHeight;
inline constexpr Index kStrip = kVectors * simd::kWidth;
inline constexpr Index kLines = 4;

using StripRow = std::array<simd::Vec, kVectors>;
using Strip = AlignedVector<StripRow>;

// The products of kLines lines of numbers, which start `stride` apart, with `depth` rows of a
// strip.
inline std::array<StripRow, kLines> lines_times(const double* lines, Index stride,
                                                const StripRow* strip, Index depth) {
  simd::Vec sums[kLines][kVectors] = {};
  for (Index k = 0; k < depth; ++k) {
#pragma GCC unroll 4
    for (Index l = 0; l < kLines; ++l) {
      for (Index v = 0; v < kVectors; ++v) sums[l][v] += strip[k][v] * lines[l * stride + k];
    }
  }
  std::array<StripRow, kLines> result;
#pragma GCC unroll 4
  for (Index l = 0; l < kLines; ++l) {
    for (Index v = 0; v < kVectors; ++v) result[l][v] = sums[l][v];
  }
  return result;
}

}  // namespace hatmatrix::spectrum
