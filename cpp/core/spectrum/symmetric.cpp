// Reflections take the matrix to a tridiagonal one, whose eigenvectors they then take back.
#include "core/spectrum/symmetric.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/crew.hpp"
#include "core/spectrum/strip.hpp"
#include "core/spectrum/tridiagonal.hpp"

namespace hatmatrix::spectrum {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kColumns = 2;  // as many as leave their factors in 16 registers

constexpr Index kMostParts = 8;

// How many threads can share a pass over so many columns.
Index parts_for(Index columns) {
  return columns < 160 ? 1 : columns < 640 ? 2 : columns < 1280 ? 4 : kMostParts;
}

// Replaces x by u, such that I - u u' takes x to a multiple of its last axis. Returns the multiple.
double make_reflection(double* x, Index count) {
  const double length = std::sqrt(simd::dot(x, x, count));
  if (!(length > 1e-100)) {
    std::fill_n(x, count, 0.0);
    return 0;
  }
  const double image = -std::copysign(length, x[count - 1]);
  x[count - 1] -= image;
  const double factor = 1 / std::sqrt(length * std::abs(x[count - 1]));
  for (Index i = 0; i < count; ++i) x[i] *= factor;
  return image;
}

// Works from the last column to the first, on the upper half of the matrix and on whole squares of
// kWidth along its diagonal. Each column is left holding its reflection.
class Reduction {
 public:
  // `excluded` becomes an extra last column, so that the first reflection takes it to an axis.
  Reduction(ConstMatrixView matrix, double unit, const double* excluded)
      : rows_(matrix.rows),
        size_(rows_ + (excluded != nullptr ? 1 : 0)),
        // An odd number of cache lines, so that the columns do not compete for places in cache.
        stride_(round_up(size_, 16) + 8),
        columns_(stride_ * round_up(size_, kLines)) {
    for (Index j = 0; j < rows_; ++j) {
      const Index count = std::min(round_up(j + 1, kWidth), rows_);
      for (Index i = 0; i < count; ++i) column(j)[i] = matrix(i, j) * unit;
    }
    if (excluded != nullptr) {
      const double own_unit = simd::unit_for(simd::length(excluded, rows_));
      for (Index i = 0; i < rows_; ++i) column(rows_)[i] = excluded[i] * own_unit;
    }
  }

  // A reflection u turns A into A - u w' - w u', for w = A u - (u'A u / 2) u. That change waits
  // for the pass that multiplies A by the next reflection, so each step reads the matrix once.
  void reduce(std::vector<double>& diagonal, std::vector<double>& beside, Crew& crew) {
    diagonal.resize(size_);
    beside.resize(size_);
    AlignedVector<double> u(stride_);
    AlignedVector<double> w(stride_);
    AlignedVector<double> next(stride_);
    AlignedVector<double> products(stride_ * kMostParts);
    for (Index last = size_ - 1; last >= 0; --last) {
      double* const own = column(last);
      simd::add_multiple(own, -w[last], u.data(), last + 1);
      simd::add_multiple(own, -u[last], w.data(), last + 1);
      diagonal[last] = own[last];
      std::fill(own + last, own + round_up(last + 1, kWidth), 0.0);
      beside[last] = make_reflection(own, last);
      std::copy_n(own, std::min(last + 2, size_), next.begin());
      u[last] = w[last] = 0;

      // The parts are of equal area. The first has the last columns, which this thread needs next.
      const Index parts = parts_for(last);
      const auto edge = [&](Index part) {
        return round_up(static_cast<Index>(last * std::sqrt(1 - 1.0 * part / parts)), kColumns);
      };
      const auto of_part = [&](Index part) {
        double* const product = products.data() + part * stride_;
        const Index first = edge(part + 1);
        const Index end = edge(part);
        std::fill_n(product, round_up(end, kWidth), 0.0);
        for (Index step = 0; first + step < end; step += kColumns) {
          // Each pass starts on what the last one left in cache.
          const Index j = last % 2 == 0 ? first + step : end - kColumns - step;
          change_and_multiply(j, u.data(), w.data(), next.data(), product);
        }
      };
      parts > 1 ? crew.for_each(parts, std::cref(of_part)) : of_part(0);
      for (Index part = 1; part < parts; ++part) {
        simd::add_multiple(products.data(), 1, products.data() + part * stride_,
                           round_up(edge(part), kWidth));
      }
      const double half = simd::dot(products.data(), next.data(), last) / 2;
      for (Index i = 0; i < last; ++i) w[i] = products[i] - half * next[i];
      u.swap(next);
    }
    overlaps_.resize(round_up(size_, kLines) * kLines);
    for (Index j = 0; j < size_; ++j) {
      const Index first = j / kLines * kLines;
      for (Index earlier = first; earlier < j; ++earlier) {
        overlaps_[j * kLines + earlier - first] = simd::dot(column(j), column(earlier), earlier);
      }
    }
  }

  // From eigenvectors of the tridiagonal matrix to those of the given one, kLines reflections at a
  // time.
  void reflect(Strip& strip) const {
    for (Index first = 0; first < size_; first += kLines) {
      const Index depth = std::min(first + kLines - 1, rows_);
      const double* const lines = columns_.data() + first * stride_;
      auto along = lines_times(lines, stride_, strip.data(), depth);
      for (Index l = 1; l < kLines; ++l) {
        for (Index earlier = 0; earlier < l; ++earlier) {
          const double overlap = overlaps_[(first + l) * kLines + earlier];
          for (Index v = 0; v < kVectors; ++v) along[l][v] -= overlap * along[earlier][v];
        }
      }
      subtract(lines, along, strip.data(), depth);
    }
  }

 private:
  double* column(Index j) { return columns_.data() + j * stride_; }

  // For kColumns columns from j on: A -= u w' + w u', and then product += A next.
  void change_and_multiply(Index j, const double* u, const double* w, const double* next,
                           double* product) {
    double* own[kColumns];
    Vec u_here[kColumns];
    Vec w_here[kColumns];
    Vec next_here[kColumns];
    Vec dots[kColumns] = {};
    for (Index c = 0; c < kColumns; ++c) {
      own[c] = column(j + c);
      u_here[c] = simd::broadcast(u[j + c]);
      w_here[c] = simd::broadcast(w[j + c]);
      next_here[c] = simd::broadcast(next[j + c]);
    }
    const auto of_rows = [&](Index i, Vec next_there) {
      Vec u_there = simd::load(u + i);
      Vec w_there = simd::load(w + i);
      simd::keep_in_register(u_there);
      simd::keep_in_register(w_there);
      Vec total = simd::load(product + i);
      for (Index c = 0; c < kColumns; ++c) {
        const Vec entry = simd::load(own[c] + i) - u_there * w_here[c] - w_there * u_here[c];
        simd::store(own[c] + i, entry);
        total += entry * next_here[c];
        dots[c] += entry * next_there;
      }
      simd::store(product + i, total);
    };
    const Index corner = j / kWidth * kWidth;
    for (Index i = 0; i < corner; i += kWidth) of_rows(i, simd::load(next + i));
    of_rows(corner, Vec{});  // the square on the diagonal has no mirror image to stand for
    for (Index c = 0; c < kColumns; ++c) product[j + c] += simd::sum(dots[c]);
  }

  [[gnu::noinline]] void subtract(const double* lines, const std::array<StripRow, kLines>& given,
                                  StripRow* strip, Index depth) const {
    const std::array<StripRow, kLines> along = given;
    const Index stride = stride_;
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

  Index rows_;
  Index size_;
  Index stride_;
  AlignedVector<double> columns_;
  std::vector<double> overlaps_;  // of each reflection with the earlier ones of its set
};

// Whether every eigenvalue of the tridiagonal matrix is above `bound`, by the signs of its pivots.
bool lies_above(std::span<const double> diagonal, const double* beside, double bound) {
  double pivot = 1;
  for (Index i = 0; i < std::ssize(diagonal) && pivot > 0; ++i) {
    pivot = diagonal[i] - bound - beside[i] * beside[i] / pivot;
  }
  return pivot > 0;
}

}  // namespace

bool decompose(ConstMatrixView matrix, const double* excluded, double least_share, double* values,
               MatrixView vectors, Runner& runner) {
  const Index rows = matrix.rows;
  const Index count = vectors.cols;
  double largest = 0;
  for (Index j = 0; j < rows; ++j) largest = std::max(largest, matrix(j, j));
  const double unit = simd::unit_for(largest);
  Reduction reduction(matrix, unit, excluded);
  std::vector<double> diagonal;
  std::vector<double> beside;
  Crew::assemble(runner, static_cast<int>(parts_for(rows * 3 / 4)),
                 [&](Crew& crew) { reduction.reduce(diagonal, beside, crew); });

  diagonal.resize(count);
  largest = std::ranges::max(diagonal);
  // What is not finite fails here too.
  if (!lies_above(diagonal, beside.data(), least_share * largest)) return false;
  const double second_unit = simd::unit_for(largest);
  for (Index i = 0; i < count; ++i) {
    diagonal[i] *= second_unit;
    beside[i] *= second_unit;
  }
  const Eigensystem found = solve_tridiagonal(diagonal, beside.data(), runner);
  if (!(found.values.front() > least_share * found.values.back())) return false;

  for (Index j = 0; j < count; ++j) values[count - 1 - j] = found.values[j] / second_unit / unit;
  const int workers = runner.threads_for(2.0 * rows * rows * count);
  runner.for_each(ceil_div(count, kStrip), workers, [&](Index task, int) {
    const Index first = task * kStrip;
    Strip strip(rows);
    for (Index i = 0; i < count; ++i) {
      for (Index v = 0; v < kVectors; ++v)
        strip[i][v] = simd::load(found.row(i) + first + v * kWidth);
    }
    reduction.reflect(strip);
    for (Index j = 0; j < std::min(kStrip, count - first); ++j) {
      double* const to = vectors.column(count - 1 - first - j);
      for (Index i = 0; i < rows; ++i) to[i] = strip[i][j / kWidth][j % kWidth];
    }
  });
  return true;
}

}  // namespace hatmatrix::spectrum
