// Rotates the rows of each cell (the rows that share all their groups) into as few as there are
// random columns. What is left of them is zero in those columns, so no random effect touches it,
// and it goes into one triangle. The rotations are Gentleman's, which need no square root; the
// first of them, on the column of ones, is Welford's running mean.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::mixed {

// Numbered as they first occur.
struct Cells {
  std::vector<Index> of_row;
  std::vector<Index> codes;  // for each cell, its code in each grouping
};

Cells find_cells(std::span<const Index* const> groupings, Index rows, Runner& runner);

// Takes in the table's rows less `shift`. `weights` may be null. Column `leading` * cell + j of
// `tops` becomes row j of that cell's triangle. It and `within` must come in as zeros, and `runner`
// must have one thread.
void rotate_by_cell(const Table& table, const double* shift, const double* weights,
                    const Cells& cells, Index leading, MatrixView tops, MatrixView within,
                    Runner& runner);

}  // namespace hatmatrix::mixed
