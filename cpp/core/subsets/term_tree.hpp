// The tree below an inverse whose terms have several columns or need one another. It settles such
// terms one at a time, and hands each branch that has only plain terms left to the column tree.
//
// For its bounds a term t becomes one column, along w = inv(C_tt) b_t. Confining the multipliers v
// to those directions can only lower a cost, so the greedy bound for columns holds for terms.
#pragma once

#include "core/subsets/columns/tree.hpp"

namespace hatmatrix::subsets {

class TermTree {
 public:
  explicit TermTree(Worker& worker) : worker_(worker), columns_(worker) {}

  void explore(Inverse node, Sizes sizes);

 private:
  // A free term, what it costs to drop alone, and its share in the cost of dropping any set.
  struct Price {
    Part part;
    double alone = 0;
    double share = 0;
  };
  using Prices = std::vector<Price>;

  Prices price(const Inverse& node);
  Sizes possible(const Inverse& node, Sizes sizes) const;
  Sizes open(const Inverse& node, const Prices& prices, Sizes sizes);
  int choose(const Inverse& node, const Prices& prices) const;
  void drop(const Inverse& node, const Split& split, Sizes sizes);

  Worker& worker_;
  ColumnTree columns_;
  std::vector<double> block_;
  std::vector<double> bounds_;
  Doubles direction_;
  Lines rows_;
};

}  // namespace hatmatrix::subsets
