// Weighted means of columns within cells, the groups of rows that share their factor levels.
#pragma once

#include <cstdint>

#include "core/view.hpp"

namespace hatmatrix {

// A mean is rough + fine, which keeps the digits that one double would round away.
struct CellMeans {
  double* weight;    // for each cell
  MatrixView rough;  // cells by columns; zero in a cell without rows
  MatrixView fine;
};

bool all_cells_below(const std::int32_t* cell, Index rows, Index cells);

// Takes from each value of z the mean of its column in its cell. `weights` may be null, and each
// of `cell` must be below the number of cells.
void centre_by_cell(MatrixView z, const std::int32_t* cell, const double* weights,
                    const CellMeans& means);

}  // namespace hatmatrix
