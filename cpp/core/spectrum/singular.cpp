// Reflections from the right and from the left in turn take a matrix to a bidiagonal one. They work
// from its last row and column to its first.
#include <algorithm>
#include <cmath>
#include <vector>

#include "core/spectrum/decompose.hpp"
#include "core/spectrum/reflections.hpp"
#include "core/threads/crew.hpp"

namespace hatmatrix::spectrum {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kRows = 4;  // at a time

class Reduction {
 public:
  // A triangle's large rows are its first, and small ones keep more digits if those go before them.
  Reduction(ConstMatrixView matrix, double unit, Reflections& right)
      : right_(right),
        cols_(matrix.cols),
        rows_(std::max(matrix.rows, cols_)),
        stride_(right.stride()),
        values_(round_up(rows_, kRows) * stride_),
        left_(round_up(rows_, kRows)),
        combined_(stride_),
        partials_(kMostParts * stride_) {
    for (Index j = 0; j < cols_; ++j) {
      for (Index i = 0; i < matrix.rows; ++i) row(rows_ - 1 - i)[j] = matrix(i, j) * unit;
    }
  }

  // A reflection u from the left takes u (u'A) off A. That change waits for the pass of the next
  // reflection from the right, which also sums the next u'A, so each step reads the matrix once.
  std::vector<BandRow> reduce(Crew& crew) {
    std::vector<BandRow> band(cols_ + 1);
    for (Index width = cols_, height = rows_; width > 0; --width, --height) {
      band[width].before = make_reflection(right_.column(width), width);
      const Index parts = parts_for(width * height);
      const auto of_part = [&](Index part) {
        double* const sums = partials_.data() + part * stride_;
        const Index first = round_up(height * (parts - 1 - part) / parts, kRows);
        const Index end = round_up(height * (parts - part) / parts, kRows);
        std::fill_n(sums, round_up(width, kWidth), 0.0);
        for (Index step = 0; first + step < end; step += kRows) {
          // Each pass starts on what the last one left in cache.
          reflect_rows(width % 2 == 0 ? first + step : end - kRows - step, width, sums);
        }
      };
      parts > 1 ? crew.for_each(parts, std::cref(of_part)) : of_part(0);
      for (Index part = 1; part < parts; ++part) {
        simd::add_multiple(partials_.data(), 1, partials_.data() + part * stride_, width);
      }

      // The last column x is in `left_` and x'A in `partials_`, and u is (x - image e) factor.
      double* const last = row(height - 1);
      const double corner = left_[height - 1];
      const double image = band[width - 1].own = make_reflection(left_.data(), height);
      const double factor = image == 0 ? 0 : left_[height - 1] / (corner - image);
      for (Index j = 0; j < width - 1; ++j) {
        combined_[j] = (partials_[j] - image * last[j]) * factor;
        right_.column(width - 1)[j] = last[j] - left_[height - 1] * combined_[j];
      }
      combined_[width - 1] = left_[height - 1] = 0;
      std::fill_n(last, stride_, 0.0);
    }
    return band;
  }

 private:
  double* row(Index i) { return values_.data() + i * stride_; }

  // For kRows rows from `first` on: makes the change that waits, reflects them from the right, and
  // adds them to `sums` in the proportions of their last entries, which replace theirs in `left_`.
  void reflect_rows(Index first, Index width, double* sums) {
    const double* const v = right_.column(width);
    const double* const combined = combined_.data();
    double* rows[kRows];
    double u[kRows];
    Vec dots[kRows] = {};
    for (Index r = 0; r < kRows; ++r) {
      rows[r] = row(first + r);
      u[r] = left_[first + r];
    }
    for (Index j = 0; j < width; j += kWidth) {
      Vec change = simd::load(combined + j);
      Vec along = simd::load(v + j);
      simd::keep_in_register(change);
      simd::keep_in_register(along);
      for (Index r = 0; r < kRows; ++r) {
        const Vec entry = simd::load(rows[r] + j) - change * u[r];
        simd::store(rows[r] + j, entry);
        dots[r] += entry * along;
      }
    }
    double multiples[kRows];
    double lasts[kRows];
    for (Index r = 0; r < kRows; ++r) {
      multiples[r] = simd::sum(dots[r]);
      lasts[r] = left_[first + r] = rows[r][width - 1] - multiples[r] * v[width - 1];
    }
    for (Index j = 0; j < width; j += kWidth) {
      Vec along = simd::load(v + j);
      simd::keep_in_register(along);
      Vec total = simd::load(sums + j);
      for (Index r = 0; r < kRows; ++r) {
        const Vec entry = simd::load(rows[r] + j) - along * multiples[r];
        simd::store(rows[r] + j, entry);
        total += entry * lasts[r];
      }
      simd::store(sums + j, total);
    }
  }

  Reflections& right_;
  Index cols_;
  Index rows_;
  Index stride_;
  AlignedVector<double> values_;    // by rows; one that is finished is set to zero
  AlignedVector<double> left_;      // u
  AlignedVector<double> combined_;  // u'A
  AlignedVector<double> partials_;
};

}  // namespace

void decompose(ConstMatrixView matrix, const double* excluded, double* values, MatrixView vectors,
               Runner& runner) {
  double largest = 0;
  for (Index j = 0; j < matrix.cols; ++j) {
    largest = std::max(largest, simd::length(matrix.column(j), matrix.rows));
  }
  const double unit = simd::unit_for(largest);
  Reflections right(matrix.cols, excluded);
  std::vector<BandRow> band;
  Crew::assemble(runner, static_cast<int>(parts_for(matrix.rows * matrix.cols / 2)),
                 [&](Crew& crew) { band = Reduction(matrix, unit, right).reduce(crew); });
  const Index count = vectors.cols;
  const Singular found = solve_bidiagonal(std::span(band).first(count + 1), runner);
  for (Index j = 0; j < count; ++j) values[count - 1 - j] = std::sqrt(found.squares[j]) / unit;
  right.take_back(found, vectors, runner);
}

}  // namespace hatmatrix::spectrum
