// Exact best subsets for logit and Poisson: the entry point. A model's RSS is its deviance.
#pragma once

#include "core/subsets/likelihood/sample.hpp"
#include "core/subsets/search.hpp"

namespace hatmatrix::subsets::likelihood {

// The problem gives the terms and decides ranks. Its response plays no part.
Findings search(Problem problem, const Rows& rows, const Request& request, Runner& runner);

}  // namespace hatmatrix::subsets::likelihood
