#include "core/subsets/sparse/gram.hpp"

#include <numeric>

#include "core/subsets/sparse/dense.hpp"

namespace hatmatrix::subsets::sparse {
namespace {

constexpr Index kTogether = 4;
constexpr double kLargestByte = 127;
constexpr double kLargestShort = 4095;
// So many products of the two cannot overflow 32 bits.
constexpr Index kProductsPerSum = 4096;

// The products of two lines with four others. Each line is read once, which is what counts.
void products(const double* const (&left)[2], const double* const (&right)[kTogether], Index length,
              double (&result)[2][kTogether]) {
  Vec sums[2][kTogether] = {};
  for (Index i = 0; i < length; i += kWidth) {
    const Vec first = simd::load(left[0] + i);
    const Vec second = simd::load(left[1] + i);
    for (Index k = 0; k < kTogether; ++k) {
      const Vec entries = simd::load(right[k] + i);
      sums[0][k] += first * entries;
      sums[1][k] += second * entries;
    }
  }
  for (Index k = 0; k < kTogether; ++k) {
    result[0][k] = simd::sum(sums[0][k]);
    result[1][k] = simd::sum(sums[1][k]);
  }
}

// Rounds to whole multiples of a unit, at most `largest` of them. Returns the unit and the length
// of the error.
template <class Whole>
std::pair<double, double> round_to(Whole* to, const double* from, Index length, double largest) {
  double peak = 0;
  for (Index i = 0; i < length; ++i) peak = std::max(peak, std::abs(from[i]));
  const double unit = std::max(peak, kEpsilon) / largest;
  const double inverse = 1 / unit;
  double squares = 0;
  for (Index i = 0; i < length; ++i) {
    const double whole = std::nearbyint(from[i] * inverse);
    to[i] = static_cast<Whole>(whole);
    squares += (from[i] - whole * unit) * (from[i] - whole * unit);
  }
  return {unit, std::sqrt(squares)};
}

}  // namespace

void Combination::subtract(double* to, const double* from, Index length) const {
  constexpr Index kVectors = 8;
  const Index count = std::ssize(lines);
  const auto from_entry = [&]<Index kCount>(Index i) {
    for (; i + kCount * kWidth <= padded(length); i += kCount * kWidth) {
      Vec sums[kCount];
      for (Index v = 0; v < kCount; ++v) sums[v] = simd::load(from + i + v * kWidth);
      for (Index l = 0; l < count; ++l) {
        for (Index v = 0; v < kCount; ++v) {
          sums[v] -= factors[l] * simd::load(lines[l] + i + v * kWidth);
        }
      }
      for (Index v = 0; v < kCount; ++v) simd::store(to + i + v * kWidth, sums[v]);
    }
    return i;
  };
  from_entry.operator()<1>(from_entry.operator()<kVectors>(0));
}

Gram::Gram(const Problem& problem, Watch& watch)
    : problem_(problem),
      diagonal_(padded(problem.columns), 1),
      z_(padded(problem.columns)),
      originals_(problem.columns),
      twins_(problem.columns) {
  std::iota(originals_.begin(), originals_.end(), 0);
  Pace pace(watch, 0);
  if (is_stored()) {
    matrix_ = cross_products(problem, watch);
    find_twins(pace);
  } else {
    round_to_bytes(pace);
    kept_.resize(problem.columns);
  }
  for (Index j = 0; j < problem.columns; ++j) {
    const double* column = problem.column[j];
    if (is_stored() && (problem.is_noise(j) || original(j) != j)) {
      for (Index i = 0; i < problem.columns; ++i) matrix_[i][j] = matrix_[j][i] = i == j ? 1 : 0;
      continue;
    }
    z_[j] = dot(column, problem.response(), problem.height[j]);
    diagonal_[j] = is_stored() ? matrix_[j][j]
                               : dot(column, column, problem.height[j]) + problem.unit_ridge(j);
    pace.spend(2 * problem.rows);
  }
}

void Gram::find_twins(Pace& pace) {
  constexpr double kAlike = 1 - 1e-9;
  Columns earlier;
  Doubles difference(problem_.column.stride());
  for (const Term& term : problem_.terms) {
    const auto j = static_cast<int>(term.first);
    const bool plain = term.width == 1 && term.needs.empty() && term.needed_by.empty();
    if (!plain || problem_.is_noise(j)) continue;
    const auto twin = std::ranges::find_if(earlier, [&](int i) {
      if (term.included || std::abs(matrix_[j][i]) < kAlike) return false;
      add_multiple(difference.data(), problem_.column[j], -std::copysign(1.0, matrix_[j][i]),
                   problem_.column[i], problem_.rows);
      pace.spend(2 * problem_.rows);
      // Within the rounding that is allowed for in G, and too close for a fit to hold both.
      const double allowed = kEpsilon * static_cast<double>(problem_.rows) / 4;
      return std::sqrt(dot(difference.data(), difference.data(), problem_.rows)) <=
             std::min({allowed, problem_.noise[i], problem_.noise[j]});
    });
    if (twin == earlier.end()) {
      earlier.push_back(j);
    } else {
      originals_[j] = *twin;
      twins_[*twin].push_back(j);
    }
    pace.spend(j);
  }
}

void Gram::round_to_bytes(Pace& pace) {
  constexpr Index kCacheLine = 64;
  byte_stride_ = round_up(problem_.rows, kCacheLine);
  bytes_.resize(byte_stride_ * round_up(problem_.columns, kTogether));
  for (Index j = 0; j < problem_.columns; ++j) {
    const auto [unit, error] =
        round_to(bytes_.data() + j * byte_stride_, problem_.column[j], problem_.rows, kLargestByte);
    byte_units_.push_back(unit);
    byte_errors_.push_back(error);
    pace.spend(8 * problem_.rows);
  }
}

void Gram::copy_column(int column, double* to, Worker& worker) const {
  const Index count = problem_.columns;
  if (is_stored()) {
    std::copy_n(matrix_[column], count, to);
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    if (!kept_[column].empty()) {
      std::ranges::copy(kept_[column], to);
      return;
    }
  }
  for (Index j = 0; j < count; ++j) {
    to[j] = dot(problem_.column[column], problem_.column[j], problem_.height[column]);
    worker.spend(problem_.rows);
  }
  to[column] = diagonal_[column];
  // The first to be asked for are near the root, and are asked for most.
  const std::scoped_lock lock(mutex_);
  if (kept_[column].empty() && 2 * kept_count_ < problem_.rows) {
    kept_[column].assign(to, to + count);
    ++kept_count_;
  }
}

void Gram::fill(const Columns& columns, Index first, Lines& to, Worker& worker) const {
  const Index count = std::ssize(columns);
  if (is_stored()) {
    for (Index i = first; i < count; ++i) {
      for (Index j = 0; j <= i; ++j) to[i][j] = matrix_[columns[i]][columns[j]];
    }
    return;
  }
  const auto line = [&](Index i) { return problem_.column[columns[std::min(i, count - 1)]]; };
  for (Index j = 0; j < count; j += kTogether) {
    for (Index i = std::max(first, j); i < count; i += 2) {
      double block[2][kTogether];
      products({line(i), line(i + 1)}, {line(j), line(j + 1), line(j + 2), line(j + 3)},
               problem_.rows, block);
      for (Index k = 0; k < std::min<Index>(2, count - i); ++k) {
        std::copy_n(block[k], std::min(kTogether, count - j), to[i + k] + j);
      }
    }
    worker.spend(kTogether * (count - first) * problem_.rows);
  }
  for (Index i = first; i < count; ++i) to[i][i] = diagonal_[columns[i]];
}

void Gram::subtract_roughly(const Doubles& v, double* r, Worker& worker) const {
  AlignedVector<std::int16_t> shorts(byte_stride_);
  const auto [unit, error] = round_to(shorts.data(), v.data(), problem_.rows, kLargestShort);
  for (Index j = 0; j < problem_.columns; j += kTogether) {
    const std::int8_t* bytes = bytes_.data() + j * byte_stride_;
    for (Index first = 0; first < byte_stride_; first += kProductsPerSum) {
      const Index end = std::min(first + kProductsPerSum, byte_stride_);
      std::int32_t sums[kTogether] = {};
      for (Index i = first; i < end; ++i) {
        for (Index k = 0; k < kTogether; ++k) sums[k] += bytes[k * byte_stride_ + i] * shorts[i];
      }
      for (Index k = 0; k < std::min(kTogether, problem_.columns - j); ++k) {
        r[j + k] -= sums[k] * unit * byte_units_[j + k];
      }
    }
    worker.spend(problem_.rows);
  }
  const double length = std::sqrt(dot(v.data(), v.data(), problem_.rows));
  for (Index j = 0; j < problem_.columns; ++j) {
    r[j] = std::abs(r[j]) + byte_errors_[j] * length + (1 + byte_errors_[j]) * error;
  }
}

}  // namespace hatmatrix::subsets::sparse
