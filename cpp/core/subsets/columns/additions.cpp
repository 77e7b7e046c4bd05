#include "core/subsets/columns/additions.hpp"

#include <cmath>

namespace hatmatrix::subsets {

bool build_gram(Node& node, Lines& scratch, Worker& worker) {
  // With C = UU' by slot, W = inv(U) acts as the free columns, and Wb as their part of the
  // response.
  const Index m = node.count;
  const Form& inverse = node.inverse;
  scratch.reshape(2 * m, m + 1);
  for (Index j = 0; j < m; ++j) std::copy_n(inverse.matrix[node.rank[j]], m, scratch[j]);
  if (!factor_upwards(scratch, m)) return false;
  const auto w = [&](Index i) { return scratch[m + i]; };
  for (Index i = m - 1; i >= 0; --i) {
    std::fill_n(w(i), scratch.stride(), 0.0);
    w(i)[i] = 1;
    w(i)[m] = inverse.vector[i];
    for (Index l = i + 1; l < m; ++l) add_multiple(w(i), -scratch[l][i], w(l), m + 1);
    for (Index j = i; j <= m; ++j) w(i)[j] /= scratch[i][i];
  }

  Form& gram = node.gram;
  gram.reserve(inverse.matrix.stride());  // the node keeps the length that it was compiled for
  double explained = 0;
  double inflation = 0;
  double exposure = 0;
  // The diagonal is lowered by the rounding of the Cholesky steps to come, as in enumeration.hpp.
  const double lowering = 4 * kEpsilon * static_cast<double>(m + 2);
  for (Index j = 0; j < m; ++j) {
    double* row = gram.matrix[node.rank[j]];
    std::fill_n(row, gram.matrix.stride(), 0.0);
    gram.vector[j] = 0;
    for (Index i = 0; i <= j; ++i) {
      add_multiple(row, w(i)[j], w(i), m);
      gram.vector[j] += w(i)[j] * w(i)[m];
    }
    gram.diagonal[j] = row[j] * (1 - lowering);
    explained += w(j)[m] * w(j)[m];
    inflation += row[j] * inverse.diagonal[j];
    exposure += row[j] * inverse.vector[j] * inverse.vector[j];
  }
  worker.spend(m * m * m);

  // W is the exact inverse to within the condition number, in proportion, as in invert().
  const double shrink = 1 - 4 * kEpsilon * std::sqrt(static_cast<double>(m) * inflation);
  for (Index j = 0; j < m; ++j) gram.vector[j] *= shrink;
  gram.rss = (inverse.rss + shrink * shrink * explained) * (1 - lowering);
  constexpr double kBluntness = 1e-3;
  return lowering * (explained + exposure) <= kBluntness * inverse.rss;
}

}  // namespace hatmatrix::subsets
