#include "core/subsets/inverse.hpp"

namespace hatmatrix::subsets {

Inversion invert(const Remainder& remainder, Worker& worker) {
  const Index m = remainder.response();
  Inversion result{{remainder.fixed, remainder.free, remainder.size + m, remainder.least_rss(),
                    Lines(m, m), Doubles(padded(m))},
                   std::vector<double>(m)};
  Inverse& inverse = result.inverse;

  // W = inv(R) and b = inv(R) z, by back substitution; then C = WW'.
  Lines w(m, m);
  std::vector<double> squares(m);
  for (Index i = m - 1; i >= 0; --i) {
    const double* r = remainder.row(i);
    const double reciprocal = 1 / r[i];
    double coefficient = r[m];
    w[i][i] = reciprocal;
    for (Index l = i + 1; l < m; ++l) {
      const Index from = l / kWidth * kWidth;
      add_multiple(w[i] + from, -r[l] * reciprocal, w[l] + from, m - from);
      coefficient -= r[l] * inverse.b[l];
    }
    inverse.b[i] = coefficient * reciprocal;
    for (Index l = i; l < m; ++l) squares[l] += r[l] * r[l];
    worker.spend((m - i) * (m - i));
  }
  double inflation = 0;
  for (Index i = 0; i < m; ++i) {
    const Index from = i / kWidth * kWidth;
    for (Index j = 0; j <= i; ++j) {
      inverse.c[i][j] = inverse.c[j][i] = dot(w[i] + from, w[j] + from, m - from);
    }
    result.inflation[i] = inverse.c[i][i] * squares[i];
    inflation += result.inflation[i];
    inverse.slop += 4 * kEpsilon * std::abs(inverse.b[i]) * std::sqrt(squares[i]);
    worker.spend(i * (m - i + 20));
  }

  // W is the exact inverse of R to within the condition number, in proportion to C as a whole.
  const double shrink = 1 - 4 * kEpsilon * std::sqrt(static_cast<double>(m) * inflation);
  const double raise = 4 * kEpsilon * static_cast<double>(m + 2);
  for (Index i = 0; i < m; ++i) {
    inverse.b[i] *= shrink;
    inverse.c[i][i] *= 1 + raise;
  }
  // Shrinking b is enlarging C, so the costs of all sets fall in the same proportion.
  constexpr double kBluntness = 0.01;
  result.tolerable = kBluntness / raise;
  return result;
}

}  // namespace hatmatrix::subsets
