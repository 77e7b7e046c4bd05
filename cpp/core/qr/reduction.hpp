// QR of many rows: each chunk of them is reduced to a triangle, and so is the stack of those.
#pragma once

#include "core/qr/chunks.hpp"
#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::qr {

// R of the rows that `fill` makes from those of `table`. It has min(rows, cols) rows, and no
// negative number on its diagonal. `r` must come in as zeros. Calls for one chunk come in order,
// from one thread.
void reduce(const Table& table, const Fill& fill, MatrixView r, Runner& runner);

// Cross-products are nearly twice as quick. They are used only if the columns, scaled to length 1,
// have no eigenvalue below this, so that every sum of squares keeps 12 digits.
enum class Route { kReflections, kProducts };
inline constexpr double kLeastEigenvalue = 0.01;

// R of roots * [1, X - shift, Y - offset - shift], and the route that was taken. `shift` and
// `roots` may be null.
Route triangulate(const Table& table, const double* shift, const double* roots, MatrixView r,
                  Runner& runner, Route preferred = Route::kReflections);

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
