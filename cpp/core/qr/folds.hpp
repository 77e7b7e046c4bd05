// The triangles of a few folds in one pass. Copying out each fold's rows in turn would fetch most
// lines of memory several times.
#pragma once

#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::qr {

// Row i, less the offset and column codes[i] of `shifts`, times roots[i] if there are roots, goes
// to fold codes[i]. `stacks` has a band of table.cols columns for each fold, and table.cols rows
// for each chunk of the table. It must come in as zeros. A band gets the interleaved rows of the
// fold's triangles, one from each chunk, and so has the cross-products of the fold's rows.
void stack_folds(const Table& table, const Index* codes, ConstMatrixView shifts,
                 const double* roots, MatrixView stacks, Runner& runner);

}  // namespace hatmatrix::qr
