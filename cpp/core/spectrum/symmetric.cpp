// Reflections from both sides take cross-products to a tridiagonal matrix, whose Cholesky factor is
// bidiagonal.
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

constexpr Index kColumns = 2;  // as many as leave their factors in 16 registers

struct Tridiagonal {
  std::vector<double> diagonal;
  std::vector<double> beside;  // beside[i] joins i - 1 and i
};

// Works from the last column to the first, on the upper half of the matrix and on whole squares of
// kWidth along its diagonal. Each column lies where its reflection is to be.
class Reduction {
 public:
  Reduction(ConstMatrixView matrix, double unit, Reflections& reflections)
      : reflections_(reflections), size_(matrix.rows + 1), stride_(reflections.stride()) {
    for (Index j = 0; j < matrix.rows; ++j) {
      const Index count = std::min(round_up(j + 1, kWidth), matrix.rows);
      for (Index i = 0; i < count; ++i) column(j)[i] = matrix(i, j) * unit;
    }
  }

  // A reflection u turns A into A - u w' - w u', for w = A u - (u'A u / 2) u. That change waits
  // for the pass that multiplies A by the next reflection, so each step reads the matrix once.
  Tridiagonal reduce(Crew& crew) {
    std::vector<double> diagonal(size_);
    std::vector<double> beside(size_);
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
      const Index parts = parts_for(last * last / 2);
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
    return {diagonal, beside};
  }

 private:
  double* column(Index j) { return reflections_.column(j); }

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

  Reflections& reflections_;
  Index size_;  // with the column of the vector that is excluded
  Index stride_;
};

// Cholesky's factor of the leading square less `shift` times I, or nothing if that has none.
std::vector<BandRow> factor_of(const Tridiagonal& matrix, Index size, double shift) {
  std::vector<BandRow> rows(size + 1);
  for (Index i = 0; i < size; ++i) {
    const double pivot = matrix.diagonal[i] - shift - rows[i].own * rows[i].own;
    if (!(pivot > 0)) return {};  // what is not finite fails here too
    rows[i + 1] = {std::sqrt(pivot), matrix.beside[i + 1] / std::sqrt(pivot)};
  }
  return rows;
}

}  // namespace

bool decompose_products(ConstMatrixView products, const double* excluded, double least_share,
                        double* values, MatrixView vectors, Runner& runner) {
  const Index size = products.rows;
  const Index count = vectors.cols;
  double largest = 0;
  for (Index j = 0; j < size; ++j) largest = std::max(largest, products(j, j));
  const double unit = simd::unit_for(std::sqrt(largest));
  Reflections reflections(size, excluded);
  Tridiagonal reduced;
  Crew::assemble(runner, static_cast<int>(parts_for(size * size / 4)), [&](Crew& crew) {
    reduced = Reduction(products, unit * unit, reflections).reduce(crew);
  });

  // No entry on the diagonal is above the largest eigenvalue.
  largest = std::ranges::max(std::span(reduced.diagonal).first(count));
  const std::vector<BandRow> factor = factor_of(reduced, count, 0);
  if (factor.empty() || factor_of(reduced, count, least_share * largest).empty()) return false;
  const Singular found = solve_bidiagonal(factor, runner);
  if (!(found.squares.front() > least_share * found.squares.back())) return false;
  for (Index j = 0; j < count; ++j) values[count - 1 - j] = std::sqrt(found.squares[j]) / unit;
  reflections.take_back(found, vectors, runner);
  return true;
}

}  // namespace hatmatrix::spectrum
