// The fit of one model under a ridge, which is least squares on its columns with sqrt(ridge) I
// below them. Modified Gram-Schmidt that ends on the response gives the residual stably.
#pragma once

#include "core/subsets/leaderboard.hpp"
#include "core/subsets/watch.hpp"

namespace hatmatrix::subsets {

// The model of these terms, whose `rss` includes the penalty.
Model fit_with_ridge(const Problem& problem, Terms terms, Pace& pace);

}  // namespace hatmatrix::subsets
