// Good models before the proof. Near a fit the deviance is a sum of squares, so the local search of
// least squares proposes models from there. They are fitted, and the best is the next centre.
#pragma once

#include "core/subsets/likelihood/judge.hpp"

namespace hatmatrix::subsets::likelihood {

void find_good_models(Setting& setting, const Criterion& criterion, Worker& worker);

// Slower and surer: fits every neighbour of the best models, small ones first, until none is
// better.
void fit_neighbours(Setting& setting, Worker& worker);

}  // namespace hatmatrix::subsets::likelihood
