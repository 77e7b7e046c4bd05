#include "core/pls/panels.hpp"

#include <algorithm>
#include <array>

#include "core/simd.hpp"

namespace hatmatrix::pls {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kVectors = 4;
constexpr Index kLines = kVectors * kWidth;
using Scalars = std::array<double, kLines>;

// Returns the dot products of the lines of `dotted` with `direction`, and adds those of `added`,
// times `multipliers`, to `sums`, lane by lane.
Scalars sweep(const double* dotted, const double* direction, const double* added,
              const Scalars& multipliers, double* sums, Index length) {
  Vec dots[kVectors] = {};
  Vec factors[kVectors];
  for (Index v = 0; v < kVectors; ++v) factors[v] = simd::load(multipliers.data() + v * kWidth);
  for (Index i = 0; i < length; ++i) {
    Vec total = simd::load(sums + i * kWidth);
    for (Index v = 0; v < kVectors; ++v) {
      dots[v] += simd::load(dotted + i * kLines + v * kWidth) * direction[i];
      total += simd::load(added + i * kLines + v * kWidth) * factors[v];
    }
    simd::store(sums + i * kWidth, total);
  }
  Scalars result;
  for (Index v = 0; v < kVectors; ++v) simd::store(result.data() + v * kWidth, dots[v]);
  return result;
}

// Writes `count` lines of L, from `first` on, as one panel.
void fill(const Standardised& z, bool lines_are_rows, Index first, Index count, double* panel) {
  const Index length = lines_are_rows ? z.cols() : z.rows();
  if (count < kLines) std::fill_n(panel, length * kLines, 0.0);
  if (z.by_rows && !lines_are_rows && count == kLines) {
    for (Index i = 0; i < length; ++i) {
      const double* const x = z.lines.column(i) + first;
      const double factor = z.row_factor[i];
      __builtin_prefetch(x + kLines);
      __builtin_prefetch(x + 2 * kLines - 1);
      for (Index l = 0; l < kLines; l += kWidth) {
        const Vec centred = simd::load(x + l) - simd::load(z.centre + first + l);
        simd::store(panel + i * kLines + l,
                    centred * simd::load(z.column_factor + first + l) * factor);
      }
    }
    return;
  }
  const Index row_step = z.by_rows ? z.lines.stride : 1;
  const Index column_step = z.by_rows ? 1 : z.lines.stride;
  const auto value = [&](Index row, Index column) {
    const double x = z.lines.data[row * row_step + column * column_step];
    return (x - z.centre[column]) * z.column_factor[column] * z.row_factor[row];
  };
  for (Index i = 0; i < length; ++i) {
    for (Index l = 0; l < count; ++l) {
      panel[i * kLines + l] = lines_are_rows ? value(first + l, i) : value(i, first + l);
    }
  }
}

}  // namespace

Panels::Panels(const Standardised& z, bool lines_are_rows, Runner& runner)
    : lines_(lines_are_rows ? z.rows() : z.cols()),
      length_(lines_are_rows ? z.cols() : z.rows()),
      panels_(ceil_div(lines_, kLines)),
      chunks_(std::min<Index>(lines_ * length_ < 500'000 ? 1 : 4, panels_)),
      runner_(runner),
      values_(CacheLineAllocator<double>().allocate(panels_ * kLines * length_)),
      partials_(chunks_ * length_ * kWidth) {
  for_each_chunk([&](Index, Index first, Index end) {
    for (Index line = first; line < end; line += kLines) {
      fill(z, lines_are_rows, line, std::min(kLines, end - line), &values_[line * length_]);
    }
  });
}

// Calls task(chunk, first line, end).
template <class Task>
void Panels::for_each_chunk(const Task& task) {
  const auto start = [&](Index chunk) {
    return std::min(panels_ * chunk / chunks_ * kLines, lines_);
  };
  runner_.for_each(chunks_, runner_.threads_for(4.0 * lines_ * length_), [&](Index turn, int) {
    const Index chunk = backwards_ ? chunks_ - 1 - turn : turn;
    task(chunk, start(chunk), start(chunk + 1));
  });
}

void Panels::there_and_back(const double* direction, const double* offset, double slope,
                            double* dots, double* combined) {
  backwards_ = !backwards_;
  for_each_chunk([&](Index chunk, Index first, Index end) {
    double* const sums = partials_.data() + chunk * length_ * kWidth;
    std::fill_n(sums, length_ * kWidth, 0.0);
    const Index last = round_up(end, kLines) - kLines;
    const double* previous = &values_[(backwards_ ? last : first) * length_];
    Scalars multipliers{};
    for (Index step = 0; first + step < end; step += kLines) {
      const Index line = backwards_ ? last - step : first + step;
      const double* const panel = &values_[line * length_];
      const Scalars found = sweep(panel, direction, previous, multipliers, sums, length_);
      multipliers = {};
      for (Index l = 0; l < std::min(kLines, end - line); ++l) {
        dots[line + l] = found[l];
        multipliers[l] = (offset != nullptr ? offset[line + l] : 0) + slope * found[l];
      }
      previous = panel;
    }
    sweep(previous, direction, previous, multipliers, sums, length_);
  });
  for (Index i = 0; i < length_; ++i) {
    Vec total{};
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      total += simd::load(partials_.data() + (chunk * length_ + i) * kWidth);
    }
    combined[i] = simd::sum(total);
  }
}

}  // namespace hatmatrix::pls
