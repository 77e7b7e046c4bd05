#include "core/subsets/likelihood/judge.hpp"

#include <stdexcept>

namespace hatmatrix::subsets::likelihood {

Judge::Judge(Setting& setting, Worker& worker)
    : fit(setting.sample, worker),
      setting_(setting),
      worker_(worker),
      problem_(worker.problem()),
      pace_(worker.pass().watch, worker.number()),
      basis_(problem_) {}

std::vector<Index> Judge::columns_of(const Terms& terms) {
  if (setting_.has_dependence) {
    basis_.fit(terms, pace_);
    return basis_.columns();
  }
  std::vector<Index> columns;
  for (const int t : terms) {
    const Term& term = problem_.terms[t];
    for (Index j = 0; j < term.width; ++j) columns.push_back(term.first + j);
  }
  return columns;
}

Index Judge::size_of(const Terms& terms) {
  return problem_.size_of(std::ssize(terms), std::ssize(columns_of(terms)));
}

double Judge::deviance(const Terms& terms, const Coefficients& guess, double limit) {
  const std::vector<Index> columns = columns_of(terms);
  fit.start(columns, guess);
  Fit::Outcome outcome = fit.converge(limit);
  if (outcome == Fit::Outcome::kStuck && !guess.empty()) return deviance(terms, {}, limit);
  if (outcome == Fit::Outcome::kBeaten) return kInfinity;
  if (outcome == Fit::Outcome::kStuck) {
    throw std::domain_error(
        "the fit of a subset did not converge; look for extreme values in the regressors or the "
        "offset, which is on the scale of the link (for counts, the logarithm of the exposure)");
  }
  return fit.least_deviance() > setting_.sample.rounding ? fit.least_deviance() : 0;
}

void Judge::submit(Terms terms, const Coefficients& guess) {
  if (std::ssize(terms) > problem_.max_terms) return;
  std::ranges::sort(terms);
  const Index size = size_of(terms);
  if (size > worker_.pass().board.max_size() || worker_.limit(size) < 0) return;
  if (setting_.has_dependence && basis_.has_idle_term(terms, pace_)) return;
  const double found = deviance(terms, guess, worker_.limit(size));
  if (found == kInfinity || found > worker_.limit(size)) return;
  {
    const std::scoped_lock lock(setting_.mutex);
    setting_.separated[terms] = fit.separated;
  }
  worker_.offer({std::move(terms), size, found});
}

}  // namespace hatmatrix::subsets::likelihood
