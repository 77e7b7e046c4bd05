// The factor of M = I + A'A, for a sparse A with the same number of entries in every row.
//
// Variables that no chain of rows joins are separate components. Within one they are eliminated in
// the order given, as sparse columns of L D L', until a column fills a quarter of what remains.
// That remainder is the component's tail, and is dense. Nested groups never fill, so have no tail.
// Takahashi's recurrence gives the entries of inv(M) at the places that the factor has.
#pragma once

#include <vector>

#include "core/threads/parallel.hpp"

namespace hatmatrix::mixed {

class Pattern {
 public:
  struct Tail {
    Index first;
    Index size;
  };

  // Each column of `entries` holds the variables of a row of A, rising. Those below `never_dense`
  // are in no tail. Throws std::length_error if the factor would hold more than `most` numbers,
  // or take longer than a dense one of that size.
  Pattern(View<const Index> entries, Index variables, Index never_dense, double most,
          Runner& runner);

  Index size() const { return std::ssize(place); }
  bool is_dense(Index column) const { return tail_end[column] > 0; }
  // Where entry (row, column) is among the values, for a row that is not above the diagonal.
  Index position(Index row, Index column) const;

  // Calls visit(a, b, position of (below[b], below[a])) for each a <= b of a sparse column.
  template <class Visit>
  void for_each_pair(Index column, const Visit& visit) const;

  std::vector<Index> place;      // of each variable in the order of elimination
  std::vector<Index> row_order;  // the rows of A, by the place of their first variable
  // The rest is by place. A column's values follow its diagonal's.
  std::vector<Index> diagonal;
  std::vector<Index> tail_end;     // 0 for a sparse column
  std::vector<Index> below_start;  // of a sparse column's rows in `below`
  std::vector<Index> below;
  std::vector<Tail> tails;
  Index values = 0;
  double operations = 0;  // roughly, to factorise and invert

 private:
  std::vector<Index> order_by_component(View<const Index> entries);
};

class Cholesky {
 public:
  // Starts as I. Add the lower half of A'A to `values`, then factorise.
  explicit Cholesky(const Pattern& pattern);

  // False if rounding has left M indefinite.
  bool factorise(Runner& runner);
  // Replaces each row of `sides` by its product with inv(M).
  void solve(MatrixView sides) const;
  // After these two, in this order, `values` are those of inv(M).
  void invert_tails(Runner& runner);
  void invert_columns(Runner& runner);
  // Then the sum of M's diagonal times inv(M)'s, by which log det M magnifies rounding.
  double cancellation() const;

  std::vector<double> values;
  double log_determinant = 0;

 private:
  MatrixView tail(Pattern::Tail which);

  const Pattern& pattern_;
  std::vector<double> first_diagonal_;
};

}  // namespace hatmatrix::mixed
