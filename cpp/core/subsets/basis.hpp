// The fit of one model, as X = QR by Gram-Schmidt with reorthogonalisation. Every RSS that the
// search reports comes from here, whatever suggested the model.
#pragma once

#include <optional>
#include <span>

#include "core/subsets/blocks.hpp"
#include "core/subsets/problem.hpp"
#include "core/subsets/watch.hpp"

namespace hatmatrix::subsets {

class Basis {
 public:
  explicit Basis(const Problem& problem);

  Index size() const { return std::ssize(columns_); }
  const std::vector<Index>& columns() const { return columns_; }
  bool holds(Index column) const { return position_[column] >= 0; }
  Index position(Index column) const { return position_[column]; }
  Stripe<const double> directions(Index first) const { return stripe(q_, first); }
  // The directions are zero from this row on.
  Index height() const { return heights_.empty() ? 0 : heights_.back(); }
  double pivot(Index position) const { return r_[position][position]; }

  // The result depends on the terms alone, though what the last fit shares with it is kept.
  void fit(const Terms& terms, Pace& pace);
  // At most kBatch of them. Refuses each column that depends on those held.
  void add(std::span<const Index> columns, Pace& pace);
  // Ascending. Returns false if rounding has cost it another column too.
  bool drop(std::span<const Index> positions, Pace& pace);

  // Exactly 0 for a perfect fit.
  double rss();

  // Whether the fitted model, `terms`, has a term that could leave without changing the span.
  bool has_idle_term(const Terms& terms, Pace& pace);

 private:
  double find_rss();
  void keep_first(Index count);
  // Takes the directions from `first` on out of `vector`, and adds their amounts to `amounts`.
  void project(double* vector, double* amounts, Index first, Index height);
  void project_batch(Index count, Index height, Pace& pace);
  void admit(Index column, Index line, Index projected, double length);
  void rotate_out(Index position);
  // The coefficients of a column on those held; valid until the next call.
  const double* coefficients(Index column);

  const Problem& problem_;
  std::vector<Index> columns_;
  std::vector<Index> position_;  // by column: -1 if it is not held
  std::vector<Index> heights_;   // of the directions
  Lines q_;
  Lines r_;  // by columns
  Doubles residual_;
  std::optional<double> rss_;  // until the residual changes
  Doubles amounts_;
  // The terms of the last fit, if nothing has changed since, and the size before each.
  Terms fitted_;
  std::vector<Index> starts_;
  Lines overlaps_;
};

}  // namespace hatmatrix::subsets
