// The parts of a mixed model's deviance and of its derivatives, from the reduced rows.
//
// A row's random columns times the `loadings` are its entries of A = Z L, one for each slot (a
// column of a random term). The effects u then have unit variance, and M = I + A'A. With
// B = inv(M) A'[X y], the triangle R of the rows [X y] - A B stacked on B is that of generalised
// least squares. Taken from those rows, it suffers an error in B only to the second order.
//
// A pair of slots (a, b) of one term stands for the change S = ab' + ba' (aa' if they are the same)
// in the covariance of u within every group. With U for the part of B inv(R) that belongs to X, and
// V = I + A A', that changes
//
//   log det M by tr S (I - inv(M)),   log det X'inv(V)X by -tr S U U',   the residual sum by -u'S
//   u,
//
// and the average information is made of (S u)' (I - inv(M) - U U') (T u) for two such changes.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/mixed/cholesky.hpp"

namespace hatmatrix::mixed {

using Pair = std::array<Index, 2>;  // slots a >= b of one term

// Each must come in as zeros.
struct Evaluation {
  MatrixView r;            // of [X y]
  MatrixView effects;      // for each variable, its row of U and then u
  MatrixView inverse;      // inv(M) at (variable + i, variable) in row i, within a group's term
  MatrixView sums;         // by pair, over the groups: entry (a, b) of I - inv(M), U U' and u u'
  MatrixView information;  // pairs by pairs
  double log_determinant = 0;
  double cancellation = 0;
};

class Problem {
 public:
  // `random`, `fixed` and `entries` have a column for each reduced row, with its random columns,
  // its [X y] and its variable in each slot. Each row of `within` is a further row of [X y].
  Problem(ConstMatrixView random, ConstMatrixView fixed, ConstMatrixView within,
          View<const Index> entries, std::vector<Pair> pairs, Pattern pattern);

  Index slots() const { return slots_; }
  Index random_columns() const { return random_columns_; }
  Index columns() const { return columns_; }
  const std::vector<Pair>& pairs() const { return pairs_; }
  const Pattern& pattern() const { return pattern_; }

  // Nothing, or false, if rounding leaves M indefinite.
  std::optional<Cholesky> factorise(ConstMatrixView loadings, Runner& runner) const;
  bool evaluate(ConstMatrixView loadings, Evaluation& result, Runner& runner) const;

 private:
  class Work;

  std::vector<double> load(ConstMatrixView loadings) const;
  std::optional<Cholesky> factorise(const std::vector<double>& a, Runner& runner) const;

  Index rows_;
  Index slots_;
  Index random_columns_;
  Index columns_;
  std::vector<Pair> pairs_;
  Pattern pattern_;
  std::vector<double> random_;               // row after row, in the pattern's order
  std::vector<double> fixed_;                // likewise, and then the rows within cells
  std::vector<Index> places_;                // for each row, of its variables
  std::vector<Index> positions_;             // for each row, of its products a > b among M's values
  std::vector<std::vector<Index>> in_slot_;  // the places of each slot's variables
};

}  // namespace hatmatrix::mixed
