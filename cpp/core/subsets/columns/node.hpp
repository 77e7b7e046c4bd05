// A node of the column tree. Its free columns sit in the slots 0 to count - 1, in no order, so that
// nothing is ever permuted: a matrix has its rows by rank, weakest first, and its columns by slot.
#pragma once

#include "core/subsets/columns/lanes.hpp"
#include "core/subsets/worker.hpp"

namespace hatmatrix::subsets {

// A symmetric matrix and a vector over the free columns, which Cholesky steps reduce.
struct Form {
  void reserve(Index columns) {
    matrix.reshape(columns, columns);
    if (std::ssize(vector) >= columns) return;
    vector.resize(padded(columns));
    diagonal.resize(padded(columns));
  }

  // Sets the column of rank `last` aside as the pivot, and fills its slot from the last one. Rows
  // before `first_row` are no longer needed.
  void take_pivot(Index slot, Index last, Index first_row) {
    pivot_row = matrix[last];
    pivot_entry = std::exchange(vector[slot], vector[last]);
    pivot_diagonal = std::exchange(diagonal[slot], diagonal[last]);
    for (Index i = first_row; i <= last; ++i) matrix[i][slot] = matrix[i][last];
  }

  Lines matrix;
  Doubles vector;
  Doubles diagonal;
  double rss = 0;
  const double* pivot_row = nullptr;
  double pivot_entry = 0;
  double pivot_diagonal = 1;
};

struct Node {
  void reserve(Index columns) {
    inverse.reserve(columns);
    if (std::ssize(open) >= columns) return;
    for (Doubles* values : {&leverage, &cap, &multipliers}) values->resize(padded(columns));
    for (Integers* values : {&term, &order, &rank}) values->resize(padded(columns) + kWidth);
    open.resize(columns);
  }

  // Takes out the strongest free column, for all but the two forms, and returns its slot.
  Index pop() {
    const Index last = --count;
    const int slot = order[last];
    dropped_term = std::exchange(term[slot], term[last]);
    leverage[slot] = leverage[last];
    cap[slot] = cap[last];
    multipliers[slot] = multipliers[last];
    rank[slot] = rank[last];
    order[rank[slot]] = slot;
    return slot;
  }

  Index count = 0;
  Integers term;   // by slot
  Integers rank;   // by slot
  Integers order;  // slots by rank

  Form inverse;  // C, b, and the RSS with every free column
  Form gram;     // G, z, and the RSS with none
  bool has_gram = false;
  Doubles leverage;  // what its children multiply a column's cost by, to rank it
  Doubles cap;       // these two are E and u of the perspective bound
  Doubles multipliers;

  Sizes drops;              // how many columns it may be worth dropping
  std::vector<Sizes> open;  // the same for each child, after its own drop
  Index last_child = 0;     // children go from the strongest column down to this rank
  int dropped_term = 0;     // by the present child
};

}  // namespace hatmatrix::subsets
