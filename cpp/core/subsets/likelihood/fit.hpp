// Newton's method for one model, from any start, with a lower bound on its deviance at every step.
//
// Rows that are fitted all but perfectly are set aside, which can only lower the deviance. A column
// that depends on earlier ones in the other rows is then what separates them, and is held still.
// One that nearly does is replaced by what they leave of it, so the cross-products lose no digits.
#pragma once

#include "core/subsets/likelihood/dual.hpp"
#include "core/subsets/likelihood/sample.hpp"
#include "core/subsets/worker.hpp"

namespace hatmatrix::subsets::likelihood {

// By column of the sample.
using Coefficients = std::vector<double>;

class Fit {
 public:
  Fit(const Sample& sample, Worker& worker) : sample_(sample), worker_(worker) {}

  // The columns must be independent. `guess` may be empty.
  void start(const std::vector<Index>& of_columns, const Coefficients& guess);

  enum class Outcome { kDone, kBeaten, kStuck };
  // Both stop as soon as the deviance is shown to exceed `limit`.
  Outcome converge(double limit);
  // Comes only near enough for bounds. Rows that are expected to move far, by `reach`, get less
  // weight, so that their means stay possible.
  void approach(double limit, const Doubles* reach);

  // After a fit: a lower bound on the deviance with one more column, or 0 if it has none.
  double floor_with(Index column);

  // Where the next step would lead.
  double least_deviance() const { return dual.deviance - decrement_; }
  Coefficients coefficients() const;
  // Column c of the result is that of the inverse information for columns[first + c].
  void invert_from(Index first, Lines& result) const;
  // Turns such lines from amounts of the replaced columns into amounts of the original ones.
  void restore(Lines& amounts) const;

  std::vector<Index> columns;
  std::vector<double> beta;  // these two by position
  Doubles step;
  double floor = 0;
  double strain = 0;  // of the step
  bool separated = false;
  Index last_weak = -1;  // the last position that is held still or replaced
  // Of the rows in play: their numbers, unless they are all, and the columns.
  std::vector<Index> in_play;
  std::vector<const double*> lines;
  Dual dual;

 private:
  void prepare_step(double negligible, const Doubles* reach);
  void choose_rows(double negligible);
  void weigh_rows(const Doubles* reach);
  void factor();
  double eliminate(Index q);
  double replace(Index q);
  void solve(double* values, Index count) const;
  bool advance();
  double try_step(double length);

  const Sample& sample_;
  Worker& worker_;
  std::vector<const double*> whole_;  // the columns, with every row
  Doubles eta_;
  Doubles trial_;
  Doubles move_;
  RowTerms terms_;
  RowTerms spare_terms_;
  double deviance_ = 0;
  double decrement_ = 0;
  Doubles score_;
  Lines gathered_;
  Lines gram_;
  Lines factor_;         // below the diagonal
  Doubles reciprocals_;  // of its diagonal, or 0 for a column that is held still
  Doubles sizes_;        // the length of each column, and of all that was taken out of it
  Doubles gradient_;
  struct Replacement {
    Index position;
    Doubles parts;  // of the earlier columns that were taken out
    Doubles in_play;
  };
  std::vector<Replacement> replacements_;
};

}  // namespace hatmatrix::subsets::likelihood
