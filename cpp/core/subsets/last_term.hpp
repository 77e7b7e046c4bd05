// Every way to add one more term to the fixed ones, for a model that may have no more than that. By
// way of the inverse each would take a chain of drops.
//
// With G the cross-products of a remainder's free columns and its response, Cholesky steps on the
// fixed terms and then on one term's own block give that model's RSS. The diagonal of G is lowered
// by its rounding error first, so that the test can only err towards a closer look.
#pragma once

#include "core/subsets/remainder.hpp"

namespace hatmatrix::subsets {

class LastTerm {
 public:
  // The remainder is triangular and of full rank, and must outlive this.
  LastTerm(const Remainder& root, Worker& worker) : root_(root), worker_(worker) {}

  // `fixed` starts with the remainder's own fixed terms.
  void explore(const Terms& fixed, const Parts& free, Sizes sizes);

 private:
  // After each fixed term: the lines used, and the RSS, which is -1 once a pivot has been lost.
  struct Level {
    int term = -1;
    Index lines = 0;
    double rss = 0;
  };

  const Part& part_of(int term) const;
  void find_cross_products();
  void fix(int term);
  double rss_with(const Part& part);

  const Remainder& root_;
  Worker& worker_;
  Lines g_;
  std::vector<Level> levels_;
  Lines steps_;  // room to factor a block, and then from `start_` on inv(L) G[fixed, all]
  Index start_ = 0;
  Doubles products_;  // with the response, of what the fixed terms leave
  Lines block_;
};

}  // namespace hatmatrix::subsets
