// Newton's step within the span of some directions, from what a pass over the rows found.
#pragma once

#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::newton {

struct StepSizes {
  double in_errors;  // the step's length in standard errors
  double in_space;   // its length in the coordinates of the space
};

// Inverts the triangle that the information R'R has in the coordinates of `space`, whose columns
// are the directions. `inverse` is square, and comes in as zeros.
void invert_within(ConstMatrixView r, ConstMatrixView space, MatrixView inverse, Runner& runner);

// Writes B, which is shaped like `space`, with B B' the inverse of the information there; and the
// step, which is B B' times the gradient.
StepSizes step_within(ConstMatrixView r, const double* gradient, ConstMatrixView space,
                      MatrixView root, double* step, Runner& runner);

}  // namespace hatmatrix::newton
