// The top of the tree. It settles one term at a time, by rotations, until what is left suits a
// quicker form: few additions to enumerate, or free columns that are safe to invert. Dependent
// columns, near-duplicates and more columns than rows are all dealt with here, by branching on
// them.
#pragma once

#include "core/subsets/remainder.hpp"

namespace hatmatrix::subsets {

// `root` holds all the branch's terms, as fixed or free.
void explore(const Remainder& root, const Branch& branch, Worker& worker);

// The most plain terms, of this many, that are always added by enumeration.
Index few_additions(Index terms);

}  // namespace hatmatrix::subsets
