#include "core/subsets/problem.hpp"

#include <cmath>

namespace hatmatrix::subsets {
namespace {

// Returns the length that the column had, or 1 if it is zero.
double normalise(double* column, Index rows) {
  double peak = 0;
  for (Index i = 0; i < rows; ++i) peak = std::max(peak, std::abs(column[i]));
  if (peak == 0) return 1;
  for (Index i = 0; i < rows; ++i) column[i] /= peak;
  const double length = std::sqrt(dot(column, column, rows));
  for (Index i = 0; i < rows; ++i) column[i] /= length;
  return peak * length;
}

Terms reachable(const std::vector<Terms>& needs, int start) {
  Terms found{start};
  for (Index next = 0; next < std::ssize(found); ++next) {
    for (const int term : needs[found[next]]) {
      if (std::ranges::find(found, term) == found.end()) found.push_back(term);
    }
  }
  found.erase(found.begin());
  std::ranges::sort(found);
  return found;
}

}  // namespace

Problem::Problem(ConstMatrixView data, const double* rounding, const std::vector<Index>& widths,
                 const std::vector<Terms>& needs, const Terms& include)
    : rows(data.rows),
      columns(data.cols - 1),
      column(data.cols, std::max<Index>(data.rows, 1)),
      height(data.cols, data.rows),
      noise(data.cols),
      length(data.cols),
      terms(widths.size()) {
  for (Index j = 0; j <= columns; ++j) {
    std::copy_n(data.column(j), rows, column[j]);
    while (height[j] > 0 && column[j][height[j] - 1] == 0) --height[j];
    length[j] = normalise(column[j], height[j]);
    noise[j] = std::clamp(rounding[j] / length[j], kEpsilon, 2.0);
  }
  response_length = length[columns];

  Index first = 0;
  for (int t = 0; t < std::ssize(terms); ++t) {
    terms[t].first = first;
    terms[t].width = widths[t];
    first += widths[t];
    if (!needs.empty() && !needs[t].empty()) terms[t].needs = reachable(needs, t);
    for (const int margin : terms[t].needs) terms[margin].needed_by.push_back(t);
  }
  for (const int t : include) {
    terms[t].included = true;
    for (const int margin : terms[t].needs) terms[margin].included = true;
  }
  for (int t = 0; t < std::ssize(terms); ++t) {
    if (terms[t].included) included.push_back(t);
  }
}

double Problem::unit_ridge(Index j) const {
  constexpr double kOverwhelming = 1e100;  // and far from overflow
  return is_noise(j) ? 1 : std::min(ridge[j] / length[j] / length[j], kOverwhelming);
}

}  // namespace hatmatrix::subsets
