// QR of many rows: each chunk of them is reduced to a triangle, and so is the stack of those.
// Chunks depend on the shape alone, so the answer is the same on any number of threads.
#pragma once

#include <functional>

#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::qr {

// Writes `count` rows from `first` into the tile, and zeros below them. Calls for one chunk come
// in order, from one thread.
using Fill = std::function<void(Index chunk, Index first, Index count, MatrixView tile)>;

Index chunk_count(Index rows, Index cols);

// R of the rows that `fill` makes from those of `table`. It has min(rows, cols) rows, and no
// negative number on its diagonal. `r` must come in as zeros.
void reduce(const Table& table, const Fill& fill, MatrixView r, Runner& runner);

// R of roots * [1, X - shift, Y - offset - shift]. `shift` and `roots` may be null.
void triangulate(const Table& table, const double* shift, const double* roots, MatrixView r,
                 Runner& runner);

// A value of each column that is near its weighted mean, and 0 for the intercept. Being one of the
// column's own, it leaves whole numbers whole and a constant column exactly zero.
void typical_values(const Table& table, const double* roots, double* shift);

// Moves each shift to the nearest multiple of a power of two, which lies between a quarter and a
// half of its column's weighted spread, and mends the first row of `r` to match. A model keeps its
// shifts, and must give away no row's value. Whole numbers stay whole, and a constant column zero.
void round_shifts(MatrixView r, double* shift);

// The table as Q R, where Q has as many orthonormal columns as R has rows.
void decompose(const Table& table, MatrixView q, MatrixView r, Runner& runner);

}  // namespace hatmatrix::qr
