// Products of long columns that lie anywhere in memory. Their length is a multiple of kRowStep.
#pragma once

#include <span>

#include "core/subsets/padded.hpp"

namespace hatmatrix::subsets::likelihood {

inline constexpr Index kRowStep = 2 * simd::kTileHeight * kWidth;

using Columns = std::span<const double* const>;

// result = the sum of amounts[j] * columns[j]
void combine(Columns columns, Index rows, const double* amounts, double* result);
// Line c of the result combines the columns by amounts[j][c].
void combine_many(Columns columns, Index rows, const Lines& amounts, Index count, Lines& result);
// result[j] = columns[j]' vector
void dots(Columns columns, Index rows, const double* vector, double* result);
// The lower triangle of X'WX.
void weighted_gram(Columns columns, Index rows, const double* weights, Lines& result);

}  // namespace hatmatrix::subsets::likelihood
