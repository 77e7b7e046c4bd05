// What is worth having once a proof has run out of time: better models, proofs for the smallest and
// largest sizes, and higher bounds for the others.
#pragma once

#include "core/subsets/trees.hpp"

namespace hatmatrix::subsets {

// Uses all the time that is left, unless every size is proved first.
void salvage(Trees& trees);

}  // namespace hatmatrix::subsets
