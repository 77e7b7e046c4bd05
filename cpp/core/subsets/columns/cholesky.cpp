#include "core/subsets/columns/cholesky.hpp"

#include <cmath>

#include "core/subsets/blocks.hpp"
#include "core/subsets/columns/lanes.hpp"

namespace hatmatrix::subsets {
namespace {

using simd::store;

constexpr Index kRows = 4;  // that are worked on together

struct Range {
  Index from;
  Index to;
};

// Adds or subtracts A'B, in these columns of the rows from i on, for these rows of A and B.
void add_product(Lines& out, Index i, Range columns, double sign, const Lines& a, const Lines& b,
                 Range inner) {
  add_products(stripe(out, i, columns.from), sign, stripe(a, inner.from, i),
               stripe(b, inner.from, columns.from),
               {kRows, inner.to - inner.from, columns.to - columns.from});
}

// Forward substitution among the rows from i on, by their diagonal block of U.
void substitute(Lines& rows, Index i, Range columns, const double (&block)[kRows][kRows],
                const double* reciprocals) {
  for (Index j = columns.from; j < columns.to; j += kWidth) {
    Vec solved[kRows];
    for (Index r = 0; r < kRows; ++r) {
      Vec rest = simd::load(rows[i + r] + j);
      for (Index l = 0; l < r; ++l) rest -= block[l][r] * solved[l];
      solved[r] = rest * reciprocals[r];
    }
    for (Index r = 0; r < kRows; ++r) store(rows[i + r] + j, solved[r]);
  }
}

}  // namespace

void Cholesky::reshape(Index count) {
  order_ = round_up(count, kBlock);
  upper_.reshape(order_, order_);
  reciprocals_.resize(order_);
  for (Index i = count; i < order_; ++i) {
    std::fill_n(upper_[i], order_, 0.0);
    upper_[i][i] = 1;
  }
}

bool Cholesky::factor() {
  for (Index i = 0; i < order_; i += kRows) {
    const Range columns{start_of(i), order_};
    add_product(upper_, i, columns, -1, upper_, upper_, {0, i});
    double block[kRows][kRows];
    for (Index r = 0; r < kRows; ++r) {
      for (Index c = r; c < kRows; ++c) {
        block[r][c] = upper_[i + r][i + c];
        for (Index l = 0; l < r; ++l) block[r][c] -= block[l][r] * block[l][c];
      }
      if (!(block[r][r] > 0)) return false;
      reciprocals_[i + r] = 1 / std::sqrt(block[r][r]);
      for (Index c = r + 1; c < kRows; ++c) block[r][c] *= reciprocals_[i + r];
    }
    substitute(upper_, i, columns, block, &reciprocals_[i]);
    for (Index r = i; r < i + kRows; ++r) {
      for (Index j = columns.from; j < columns.from + kBlock; j += kWidth) {
        store(upper_[r] + j, below(r + 1 - j, 0) ? Vec{} : simd::load(upper_[r] + j));
      }
    }
  }
  return true;
}

double Cholesky::log_determinant() const {
  constexpr double kLarge = 1e100;
  double sum = 0;
  double product = 1;
  for (const double reciprocal : reciprocals_) {
    product *= reciprocal;
    if (product > kLarge || product < 1 / kLarge) sum += std::log(std::exchange(product, 1));
  }
  return -2 * (sum + std::log(product));
}

void Cholesky::forward(double* x) const {
  for (Index i = 0; i < order_; i += kRows) {
    double solved[kRows];
    for (Index r = 0; r < kRows; ++r) {
      double rest = x[i + r];
      for (Index l = 0; l < r; ++l) rest -= upper_[i + l][i + r] * solved[l];
      solved[r] = rest * reciprocals_[i + r];
    }
    for (Index j = start_of(i + kRows); j < order_; j += kWidth) {
      Vec rest = simd::load(x + j);
      for (Index r = 0; r < kRows; ++r) rest -= solved[r] * simd::load(upper_[i + r] + j);
      store(x + j, rest);
    }
    std::copy_n(solved, kRows, x + i);
  }
}

void Cholesky::backward(double* x) const {
  for (Index i = order_ - 1; i >= 0; --i) {
    const Index from = start_of(i);
    x[i] = (x[i] - dot(upper_[i] + from, x + from, order_ - from)) * reciprocals_[i];
  }
}

void Cholesky::invert(Lines& inverse) {
  // With L = inv(U'), the inverse is L'L.
  lower_.reshape(order_, order_);
  inverse.reshape(order_, order_);
  std::fill_n(lower_[0], order_ * order_, 0.0);
  std::fill_n(inverse[0], order_ * order_, 0.0);
  for (Index i = 0; i < order_; i += kRows) {
    const Range columns{0, start_of(i) + kBlock};
    double block[kRows][kRows];
    for (Index r = 0; r < kRows; ++r) {
      lower_[i + r][i + r] = 1;
      std::copy_n(upper_[i + r] + i, kRows, block[r]);
    }
    add_product(lower_, i, columns, -1, upper_, lower_, {0, i});
    substitute(lower_, i, columns, block, &reciprocals_[i]);
  }
  for (Index i = 0; i < order_; i += kRows) {
    add_product(inverse, i, {start_of(i), order_}, 1, lower_, lower_, {i, order_});
  }
}

}  // namespace hatmatrix::subsets
