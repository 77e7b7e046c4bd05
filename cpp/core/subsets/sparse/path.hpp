// What the fixed columns leave of G and z, by Cholesky steps that can be taken back. The steps are
// kept as lines A, and G - A'A is never formed.
//
// The steps are exact for a matrix within rounding of G, and the diagonal is lowered by that much
// at the start. So the RSS here can only be too low, and a gain only too high.
#pragma once

#include "core/subsets/sparse/gram.hpp"

namespace hatmatrix::subsets::sparse {

// How far the cross-products among this many columns can be off, as a share of their diagonal.
inline double rounding_among(const Problem& problem, Index columns) {
  return kEpsilon * static_cast<double>((columns + 1) * (problem.rows + columns + 8));
}

class Path {
 public:
  // For models of at most `most` columns.
  Path(const Gram& gram, Index most, Worker& worker);

  // The share by which the diagonal was lowered.
  double rounding() const { return rounding_; }
  Index depth() const { return depth_; }
  void fix(int column);
  void return_to(Index depth) { depth_ = depth; }

  const double* step(Index number) const { return levels_[number + 1].step.data(); }
  const double* z() const { return levels_[depth_].z.data(); }
  const double* diagonal() const { return levels_[depth_].diagonal.data(); }
  // Minus infinity once a pivot has been lost in rounding.
  double rss() const { return levels_[depth_].rss; }
  double gain(Index column) const {
    return diagonal()[column] > 0 ? z()[column] * z()[column] / diagonal()[column] : kInfinity;
  }

 private:
  struct Level {
    Doubles step;
    Doubles z;
    Doubles diagonal;
    double rss = 0;
  };

  const Gram& gram_;
  Worker& worker_;
  double rounding_;
  std::vector<Level> levels_;
  Index depth_ = 0;
  Combination earlier_;
};

}  // namespace hatmatrix::subsets::sparse
