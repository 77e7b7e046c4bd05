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
  Lines factors(kBatch, kBatch);
  for (Index first = m / kBatch * kBatch; first >= 0; first -= kBatch) {
    const Index end = std::min(first + kBatch, m);
    for (Index from = end; from < m; from += kBatch) {
      const Shape shape{end - first, std::min(kBatch, m - from), m - from};
      for (Index i = 0; i < shape.count; ++i) {
        const double* r = remainder.row(first + i);
        const double reciprocal = 1 / r[first + i];
        for (Index l = 0; l < shape.depth; ++l) factors[l][i] = r[from + l] * reciprocal;
      }
      add_products(stripe(w, first, from), -1, stripe(factors), stripe(w, from, from), shape);
      worker.spend(shape.count * shape.depth * shape.length);
    }
    for (Index i = end - 1; i >= first; --i) {
      const double* r = remainder.row(i);
      const double reciprocal = 1 / r[i];
      double coefficient = r[m];
      w[i][i] = reciprocal;
      for (Index l = i + 1; l < end; ++l) {
        const Index from = l / kWidth * kWidth;
        add_multiple(w[i] + from, -r[l] * reciprocal, w[l] + from, m - from);
      }
      for (Index l = i + 1; l < m; ++l) coefficient -= r[l] * inverse.b[l];
      inverse.b[i] = coefficient * reciprocal;
      for (Index l = i; l < m; ++l) squares[l] += r[l] * r[l];
    }
  }
  for (Index first = 0; first < m; first += kBatch) {
    const Index end = std::min(first + kBatch, m);
    cross_products(stripe(inverse.c, first), stripe(w, first, first), stripe(w, 0, first),
                   {end, end - first, m - first});
    worker.spend(end * (end - first) * (m - first));
  }
  double inflation = 0;
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; j < i; ++j) inverse.c[j][i] = inverse.c[i][j];
    result.inflation[i] = inverse.c[i][i] * squares[i];
    inflation += result.inflation[i];
    inverse.slop += 4 * kEpsilon * std::abs(inverse.b[i]) * std::sqrt(squares[i]);
    worker.spend(20 * i);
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
