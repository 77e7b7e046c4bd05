#include "core/subsets/sparse/diagonal.hpp"

#include "core/subsets/sparse/dense.hpp"
#include "core/subsets/sparse/path.hpp"

namespace hatmatrix::subsets::sparse {
namespace {

// For G itself, the factorisation that proves D, and a path.
double margin(const Problem& problem) { return 3 * rounding_among(problem, problem.columns); }

Doubles from_ridge(const Gram& gram, const Problem& problem) {
  Doubles d(gram.z().size(), 1);
  for (Index j = 0; j < problem.columns; ++j) {
    d[j] = problem.unit_ridge(j) - margin(problem) * gram.diagonal()[j];
    if (!(d[j] > margin(problem))) return {};
  }
  return d;
}

// Factors G less a diagonal, in `work`.
bool factor_less(const Gram& gram, const Doubles& d, Lines& work, Worker& worker) {
  const Problem& problem = worker.problem();
  for (Index j = 0; j < problem.columns; ++j) {
    std::copy_n(gram.matrix()[j] + j, problem.columns - j, work[j] + j);
    work[j][j] -= d[j] + margin(problem);
    worker.spend(problem.columns);
  }
  return factor(work, problem.columns, worker.pass().watch);
}

// The largest multiple of the shape that can be proved, from an estimate of it.
Doubles prove(const Gram& gram, const std::vector<double>& shape, double multiple, Lines& work,
              Worker& worker) {
  const Problem& problem = worker.problem();
  Doubles d(gram.z().size(), 1);
  for (const double caution : {0.98, 0.85, 0.4}) {
    for (Index j = 0; j < problem.columns; ++j) {
      d[j] = caution * multiple * shape[j];
      // Below this a fit could take the column for dependent, and sizes would not be counts.
      const double noise = problem.is_noise(j) ? 0 : problem.noise[j];
      if (!(d[j] > std::max({noise * noise, margin(problem), 1e-11}))) return {};
    }
    if (factor_less(gram, d, work, worker)) return d;
  }
  return {};
}

// Forward selection while a column stands out from chance. Returns how many did, and leaves each
// column's squared product with the residual, over what chance would make it. Theirs is infinite.
Index select_clear_columns(const Gram& gram, Index most, std::vector<double>& squares,
                           Worker& worker) {
  constexpr double kMedianChiSquare = 0.455;
  const Index count = worker.problem().columns;
  const double clear = 3 * std::log(static_cast<double>(count));
  Path path(gram, most, worker);
  Columns chosen;
  while (true) {
    squares.resize(count);
    for (Index j = 0; j < count; ++j) squares[j] = path.z()[j] * path.z()[j];
    std::vector<double> gains(count);
    for (Index j = 0; j < count; ++j) gains[j] = path.gain(j);
    for (const int column : chosen) gains[column] = 0;
    const auto best = static_cast<int>(std::ranges::max_element(gains) - gains.begin());
    const double gain = gains[best];
    std::ranges::nth_element(gains, gains.begin() + count / 2);
    const double chance = std::max(gains[count / 2] / kMedianChiSquare, kEpsilon);
    if (path.depth() >= most || !(gain > clear * chance)) {
      for (double& square : squares) square /= chance;
      for (const int column : chosen) squares[column] = kInfinity;
      return path.depth();
    }
    chosen.push_back(best);
    path.fix(best);
  }
}

}  // namespace

Diagonals find_diagonals(const Gram& gram, Index largest_size, Worker& worker) {
  const Problem& problem = worker.problem();
  Diagonals found;
  if (!gram.is_stored()) {
    found.plain = from_ridge(gram, problem);
    return found;
  }
  Watch& watch = worker.pass().watch;
  Lines work = blank_square(problem.columns, watch);
  if (!factor_less(gram, Doubles(problem.columns), work, worker)) return found;
  std::vector<double> plain = inverse_diagonal(work, problem.columns, watch);
  for (double& entry : plain) entry = 1 / entry;
  const double plain_multiple = 1 / largest_eigenvalue(work, plain, watch);

  // One more column is tried directly, and needs no bound.
  std::vector<double> tailored;
  found.tailored_from = select_clear_columns(gram, largest_size, tailored, worker) + 2;
  if (found.tailored_from <= largest_size) {
    // No entry is much smaller than the others, and a few large ones would hold down the rest.
    constexpr double kLeast = 0.5;
    constexpr double kFull = 6;
    for (Index j = 0; j < problem.columns; ++j) {
      tailored[j] = plain[j] * std::min(tailored[j] + kLeast, kFull);
    }
    found.tailored =
        prove(gram, tailored, 1 / largest_eigenvalue(work, tailored, watch), work, worker);
  }
  found.plain = prove(gram, plain, plain_multiple, work, worker);
  return found;
}

}  // namespace hatmatrix::subsets::sparse
