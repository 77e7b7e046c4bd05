#include "core/pls/panels.hpp"

#include <algorithm>
#include <array>

#include "core/simd.hpp"

namespace hatmatrix::pls {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kLines = 4;
// Lines that are copied together, so that columns are read by whole cache lines.
constexpr Index kBand = 16;
using Scalars = std::array<double, kLines>;

// Returns the dot products of the lines of `dotted` with `direction`, and adds those of `added`,
// times `multipliers`, to `sums`.
[[gnu::always_inline]] inline Scalars sweep(const double* dotted, const double* direction,
                                            const double* added, const Scalars multipliers,
                                            double* sums, Index length) {
  Vec dots[kLines] = {};
  for (Index i = 0; i < length; i += kWidth) {
    Vec total = simd::load(sums + i);
    Vec along = simd::load(direction + i);
    simd::keep_in_register(along);
    for (Index l = 0; l < kLines; ++l) {
      dots[l] += simd::load(dotted + i * kLines + l * kWidth) * along;
      total += simd::load(added + i * kLines + l * kWidth) * multipliers[l];
    }
    simd::store(sums + i, total);
  }
  simd::Quad found;
  simd::sum_each(dots[0], dots[1], dots[2], dots[3], found);
  return {found[0], found[1], found[2], found[3]};
}

// Writes the panels of kBand lines of L, from `first` on. They are padded with zeros.
void fill(const Standardised& z, bool lines_are_rows, Index first, Index padded, double* panels) {
  const Index length = lines_are_rows ? z.cols() : z.rows();
  const Index count = std::min(kBand, (lines_are_rows ? z.rows() : z.cols()) - first);
  const auto place = [&](Index l, Index i) {
    return panels + (l / kLines * padded + i / kWidth * kWidth) * kLines + l % kLines * kWidth +
           i % kWidth;
  };
  // A vector of Z, from one of the lines in which X lies.
  const auto vector_of = [&](Index line, Index entry) {
    const Vec x = simd::load(z.lines.column(line) + entry);
    if (z.by_rows) {
      return (x - simd::load(z.centre + entry)) * simd::load(z.column_factor + entry) *
             z.row_factor[line];
    }
    return (x - z.centre[line]) * z.column_factor[line] * simd::load(z.row_factor + entry);
  };
  const Index whole = count == kBand ? length / kWidth * kWidth : 0;
  if (z.by_rows == lines_are_rows) {
    for (Index l = 0; l < kBand; ++l) {
      for (Index i = 0; i < whole; i += kWidth) simd::store(place(l, i), vector_of(first + l, i));
    }
  } else {
    for (Index i = 0; i < whole; i += kWidth) {
#pragma GCC unroll 8
      for (Index l = 0; l < kBand; l += kWidth) {
        Vec square[kWidth];
        for (Index k = 0; k < kWidth; ++k) {
          __builtin_prefetch(z.lines.column(i + k) + first + l + kBand);
          square[k] = vector_of(i + k, first + l);
        }
        simd::transpose(square);
        for (Index k = 0; k < kWidth; ++k) simd::store(place(l + k, i), square[k]);
      }
    }
  }
  const auto value = [&](Index row, Index column) {
    const double x = z.by_rows ? z.lines(column, row) : z.lines(row, column);
    return (x - z.centre[column]) * z.column_factor[column] * z.row_factor[row];
  };
  for (Index i = whole; i < padded; ++i) {
    for (Index l = 0; l < kBand; ++l) {
      const bool is_padding = i >= length || l >= count;
      *place(l, i) = is_padding ? 0 : lines_are_rows ? value(first + l, i) : value(i, first + l);
    }
  }
}

Index chunk_count(Index values) { return values < 100'000 ? 1 : values < 500'000 ? 2 : 4; }

}  // namespace

Panels::Panels(const Standardised& z, bool lines_are_rows, Crew& crew)
    : lines_(lines_are_rows ? z.rows() : z.cols()),
      length_(lines_are_rows ? z.cols() : z.rows()),
      padded_(round_up(length_, kWidth)),
      chunks_(std::min(chunk_count(lines_ * length_), ceil_div(lines_, kBand))),
      crew_(crew),
      values_(CacheLineAllocator<double>().allocate(round_up(lines_, kBand) * padded_)),
      direction_(padded_),
      partials_(chunks_ * round_up(padded_, kBand)) {
  for_each_chunk([&](Index, Index first, Index end) {
    for (Index line = first; line < end; line += kBand) {
      fill(z, lines_are_rows, line, padded_, &values_[line * padded_]);
    }
  });
}

// Calls task(chunk, first line, end).
template <class Task>
void Panels::for_each_chunk(const Task& task) {
  const auto start = [&](Index chunk) {
    return std::min(ceil_div(lines_, kBand) * chunk / chunks_ * kBand, lines_);
  };
  crew_.for_each(chunks_, [&](Index chunk) { task(chunk, start(chunk), start(chunk + 1)); });
}

void Panels::there_and_back(const double* direction, const double* offset, double slope,
                            double* dots, double* combined) {
  const Index apart = std::ssize(partials_) / chunks_;
  std::copy_n(direction, length_, direction_.begin());
  for_each_chunk([&](Index chunk, Index first, Index end) {
    double* const sums = partials_.data() + chunk * apart;
    std::fill_n(sums, padded_, 0.0);
    const Index last = round_up(end, kLines) - kLines;
    const double* previous = &values_[(backwards_ ? last : first) * padded_];
    Scalars multipliers{};
    for (Index step = 0; first + step < end; step += kLines) {
      const Index line = backwards_ ? last - step : first + step;
      const double* const panel = &values_[line * padded_];
      const Scalars found = sweep(panel, direction_.data(), previous, multipliers, sums, padded_);
#pragma GCC unroll 4
      for (Index l = 0; l < kLines; ++l) {
        if (line + l >= end) continue;  // its padding makes any multiplier harmless
        dots[line + l] = found[l];
        multipliers[l] = (offset != nullptr ? offset[line + l] : 0) + slope * found[l];
      }
      previous = panel;
    }
    sweep(previous, direction_.data(), previous, multipliers, sums, padded_);
  });
  backwards_ = !backwards_;
  std::copy_n(partials_.begin(), length_, combined);
  for (Index chunk = 1; chunk < chunks_; ++chunk) {
    simd::add_multiple(combined, 1, partials_.data() + chunk * apart, length_);
  }
}

}  // namespace hatmatrix::pls
