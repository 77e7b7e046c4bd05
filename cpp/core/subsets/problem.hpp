// What is searched: columns of unit length, grouped into terms, some of which need others.
#pragma once

#include <utility>
#include <vector>

#include "core/subsets/padded.hpp"

namespace hatmatrix::subsets {

using Terms = std::vector<int>;

struct Term {
  Index first = 0;  // its first column
  Index width = 0;
  bool included = false;  // in every model
  Terms needs;            // directly or through others; both lists ascend
  Terms needed_by;
};

struct Problem {
  // `data` is any matrix with the cross-products of [X, y], and `rounding` gives, for each of its
  // columns, the length below which what is left of it is rounding error. Terms take the columns in
  // order, `widths` at a time.
  Problem(ConstMatrixView data, const double* rounding, const std::vector<Index>& widths,
          const std::vector<Terms>& needs, const Terms& include);

  const double* response() const { return column[columns]; }
  // The RSS at or below which a fit is perfect.
  double perfect() const { return noise[columns] * noise[columns]; }
  // Whether a column counts for nothing, being no more than rounding error.
  bool is_noise(Index j) const { return height[j] == 0 || noise[j] >= 1; }
  // The ridge penalty of a column at unit length. One that is noise gets 1, and is never fitted.
  double unit_ridge(Index j) const;

  Index size_of(Index term_count, Index rank) const { return count_terms ? term_count : rank; }

  Index rows;
  Index columns;
  Lines column;               // the response comes last
  std::vector<Index> height;  // a column is zero from this row on
  std::vector<double> noise;
  std::vector<double> length;  // that each column had in the data
  double response_length = 1;
  std::vector<Term> terms;
  Terms included;
  // A penalty on each column's squared coefficient, in the units of the data; empty for none.
  std::vector<double> ridge;
  bool count_terms = false;  // whether a model's size is its number of terms, and not its rank
  Index max_terms = std::numeric_limits<int>::max();  // in any model, whatever its size counts
};

}  // namespace hatmatrix::subsets
