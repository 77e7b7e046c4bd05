// Cholesky factors of the small blocks that belong to one term, stored as packed lower triangles.
#pragma once

#include <cmath>

#include "core/view.hpp"

namespace hatmatrix::subsets {

constexpr Index packed(Index row, Index column = 0) { return row * (row + 1) / 2 + column; }

// Factors in place and returns the rank. The diagonal gets the reciprocals of the pivots, and 0 for
// a squared pivot of at most `negligible`, which removes its column from the solutions below.
inline Index factor_block(double* block, Index width, double negligible) {
  Index rank = 0;
  for (Index i = 0; i < width; ++i) {
    double* row = block + packed(i);
    for (Index j = 0; j <= i; ++j) {
      const double* other = block + packed(j);
      double entry = row[j];
      for (Index l = 0; l < j; ++l) entry -= row[l] * other[l];
      if (j < i) {
        row[j] = entry * other[j];
      } else {
        row[i] = entry > negligible ? 1 / std::sqrt(entry) : 0;
        rank += entry > negligible ? 1 : 0;
      }
    }
  }
  return rank;
}

// Overwrites x with inv(L) x, and returns its squared length.
inline double solve_lower(const double* factor, Index width, double* x) {
  double squares = 0;
  for (Index i = 0; i < width; ++i) {
    const double* row = factor + packed(i);
    double entry = x[i];
    for (Index l = 0; l < i; ++l) entry -= row[l] * x[l];
    x[i] = entry * row[i];
    squares += x[i] * x[i];
  }
  return squares;
}

// Overwrites x with inv(L') x.
inline void solve_upper(const double* factor, Index width, double* x) {
  for (Index i = width - 1; i >= 0; --i) {
    const double* row = factor + packed(i);
    x[i] *= row[i];
    for (Index l = 0; l < i; ++l) x[l] -= row[l] * x[i];
  }
}

}  // namespace hatmatrix::subsets
