// The fit of one model, as X = QR by Gram-Schmidt with reorthogonalisation. Every RSS that the
// search reports comes from here, whatever suggested the model.
#pragma once

#include "core/subsets/problem.hpp"
#include "core/subsets/watch.hpp"

namespace hatmatrix::subsets {

class Basis {
 public:
  explicit Basis(const Problem& problem);

  Index size() const { return std::ssize(columns_); }
  const std::vector<Index>& columns() const { return columns_; }
  bool holds(Index column) const { return held_[column] != 0; }
  const double* direction(Index position) const { return q_[position]; }
  double pivot(Index position) const { return r_[position][position]; }

  // Starts afresh, so that the result depends on the terms alone.
  void fit(const Terms& terms, Pace& pace);
  // Refuses a column that depends on those held.
  bool add(Index column);
  // Leaves the direction that was lost at direction(size()).
  void drop(Index position);

  // Exactly 0 for a perfect fit.
  double rss();

  // Whether the fitted model, `terms`, has a term that could leave without changing the span.
  bool has_idle_term(const Terms& terms, Pace& pace);

 private:
  // Takes the held directions out of `vector`, and adds their amounts to `amounts`.
  void project(double* vector, double* amounts, Index height);
  // The coefficients of a column on those held; valid until the next call.
  const double* coefficients(Index column);

  const Problem& problem_;
  std::vector<Index> columns_;
  std::vector<char> held_;
  std::vector<Index> heights_;  // of the directions
  Lines q_;
  Lines r_;  // by columns
  Doubles residual_;
  Doubles amounts_;
};

}  // namespace hatmatrix::subsets
