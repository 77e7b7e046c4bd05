// Turns a bound that adds up over the dropped columns into the sizes left open for each child.
#pragma once

#include "core/subsets/columns/node.hpp"

namespace hatmatrix::subsets {

// Dropping a set costs at least `base`, plus `last` of its strongest column, plus `share` of each
// other. It also costs at least `alone` of its strongest. The arrays are by rank.
struct AdditiveBound {
  double base;
  const double* share;
  const double* last;
  const double* alone;
};

// Narrows node.open for the children below rank `top`, and says whether any is left. limits[-q] is
// the RSS to reach after q more drops, and may be read four vectors past limits[0].
bool screen(Node& node, Index top, const AdditiveBound& bound, const double* limits);

}  // namespace hatmatrix::subsets
