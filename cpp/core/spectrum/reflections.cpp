#include "core/spectrum/reflections.hpp"

#include <algorithm>
#include <cmath>

namespace hatmatrix::spectrum {
namespace {

using simd::kWidth;
using simd::Vec;

[[gnu::noinline]] void subtract(const double* lines, Index stride,
                                const std::array<StripRow, kLines>& multiples, StripRow* strip,
                                Index depth) {
  const std::array<StripRow, kLines> along = multiples;  // a copy can stay in registers
  for (Index k = 0; k < depth; ++k) {
    Vec row[kVectors];
    for (Index v = 0; v < kVectors; ++v) row[v] = strip[k][v];
#pragma GCC unroll 8
    for (Index l = 0; l < kLines; ++l) {
      for (Index v = 0; v < kVectors; ++v) row[v] -= along[l][v] * lines[l * stride + k];
    }
    for (Index v = 0; v < kVectors; ++v) strip[k][v] = row[v];
  }
}

}  // namespace

double make_reflection(double* x, Index count) {
  const double length = std::sqrt(simd::dot(x, x, count));
  if (length < 1e-100) {
    std::fill_n(x, count, 0.0);
    return 0;
  }
  const double image = -std::copysign(length, x[count - 1]);
  x[count - 1] -= image;
  const double factor = 1 / std::sqrt(length * std::abs(x[count - 1]));
  for (Index i = 0; i < count; ++i) x[i] *= factor;
  return image;
}

Reflections::Reflections(Index size, const double* excluded)
    : size_(size),
      // An odd number of cache lines, so that the columns do not compete for places in cache.
      stride_(round_up(size + 1, 16) + 8),
      columns_(stride_ * round_up(size + 1, kLines)) {
  if (excluded == nullptr) return;
  const double unit = simd::unit_for(simd::length(excluded, size));
  for (Index i = 0; i < size; ++i) column(size)[i] = excluded[i] * unit;
}

void Reflections::take_back(const Singular& band, MatrixView vectors, Runner& runner) {
  overlaps_.resize(round_up(size_ + 1, kLines) * kLines);
  for (Index j = 0; j <= size_; ++j) {
    const Index first = j / kLines * kLines;
    for (Index earlier = first; earlier < j; ++earlier) {
      overlaps_[j * kLines + earlier - first] = simd::dot(column(j), column(earlier), earlier);
    }
  }
  const Index count = band.size();
  const int workers = runner.threads_for(2.0 * size_ * size_ * count);
  runner.for_each(ceil_div(count, kStrip), workers, [&](Index task, int) {
    const Index first = task * kStrip;
    Strip strip(size_);
    for (Index i = 0; i < count; ++i) {
      for (Index v = 0; v < kVectors; ++v)
        strip[i][v] = simd::load(band.row(i) + first + v * kWidth);
    }
    reflect(strip);
    for (Index j = 0; j < std::min(kStrip, count - first); ++j) {
      double* const to = vectors.column(count - 1 - first - j);
      for (Index i = 0; i < size_; ++i) to[i] = strip[i][j / kWidth][j % kWidth];
    }
  });
}

void Reflections::reflect(Strip& strip) const {
  for (Index first = 0; first <= size_; first += kLines) {
    const Index depth = std::min(first + kLines - 1, size_);
    const double* const lines = columns_.data() + first * stride_;
    auto along = lines_times(lines, stride_, strip.data(), depth);
    for (Index l = 1; l < kLines; ++l) {
      for (Index earlier = 0; earlier < l; ++earlier) {
        const double overlap = overlaps_[(first + l) * kLines + earlier];
        for (Index v = 0; v < kVectors; ++v) along[l][v] -= overlap * along[earlier][v];
      }
    }
    subtract(lines, stride_, along, strip.data(), depth);
  }
}

}  // namespace hatmatrix::spectrum
