// Cross-products of rows, for half the work of their triangle and at the price of half its digits.
#pragma once

#include <span>

#include "core/pls/standardised.hpp"
#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::pls {

// result = A'A, for A = diag(row_factor) [X - centre, y, 1] in the given rows. `y` has a row for
// each of those. The column factors are not used.
void cross_products(const Standardised& z, ConstMatrixView y, std::span<const Index> rows,
                    MatrixView result, Runner& runner);

// result = Z Z', for the given rows of Z.
void row_products(const Standardised& z, std::span<const Index> rows, MatrixView result,
                  Runner& runner);

}  // namespace hatmatrix::pls
