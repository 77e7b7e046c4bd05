#include "core/subsets/sparse/ridge_fit.hpp"

namespace hatmatrix::subsets {

Model fit_with_ridge(const Problem& problem, Terms terms, Pace& pace) {
  std::vector<Index> columns;
  for (const int t : terms) {
    const Term& term = problem.terms[t];
    for (Index j = term.first; j < term.first + term.width; ++j) {
      if (!problem.is_noise(j)) columns.push_back(j);
    }
  }
  const Index count = std::ssize(columns);
  const Index length = problem.rows + count;
  Lines lines(count + 1, length);
  for (Index j = 0; j < count; ++j) {
    std::copy_n(problem.column[columns[j]], problem.rows, lines[j]);
    lines[j][problem.rows + j] = std::sqrt(problem.unit_ridge(columns[j]));
  }
  std::copy_n(problem.response(), problem.rows, lines[count]);
  for (Index j = 0; j < count; ++j) {
    const double squares = dot(lines[j], lines[j], length);
    for (Index later = j + 1; later <= count && squares > 0; ++later) {
      add_multiple(lines[later], -dot(lines[j], lines[later], length) / squares, lines[j], length);
    }
    pace.spend(2 * (count - j) * length);
  }
  const Index size = problem.size_of(std::ssize(terms), count);
  return {std::move(terms), size, dot(lines[count], lines[count], length)};
}

}  // namespace hatmatrix::subsets
