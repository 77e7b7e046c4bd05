// The tree below an inverse whose terms have several columns or need one another. It settles such
// terms one at a time, and hands each branch that has only plain terms left to the column tree,
// and each that has room for only one more term to LastTerm.
//
// For its bounds a term t becomes one column, along w = inv(C_tt) b_t. Confining the multipliers v
// to those directions can only lower a cost, so the greedy bound for columns holds for terms.
#pragma once

#include <memory>

#include "core/subsets/columns/crown.hpp"
#include "core/subsets/last_term.hpp"

namespace hatmatrix::subsets {

class TermTree {
 public:
  explicit TermTree(Worker& worker) : worker_(worker), columns_(worker) {}

  // `inverse` is that of `remainder`.
  void explore(const Remainder& remainder, Inverse inverse, Sizes sizes);

 private:
  // A free term, what it costs to drop alone, and its share in the cost of dropping any set.
  struct Price {
    Part part;
    Index place = 0;  // among the free terms
    double alone = 0;
    double share = 0;
  };
  using Prices = std::vector<Price>;

  double aim(const Inverse& node, const Part& part);
  void find_overlaps(const Inverse& node);
  Prices price(const Inverse& node);
  double least_cost_of_cap(const Inverse& node, const Prices& prices);
  bool hand_over(const Inverse& node, Sizes sizes);
  void explore(Inverse& node, Sizes sizes);
  Sizes possible(const Inverse& node, Sizes sizes) const;
  Sizes open(const Inverse& node, const Prices& prices, Sizes sizes);
  int choose(const Inverse& node, const Prices& prices, Sizes sizes) const;
  void drop(const Inverse& node, const Split& split, Sizes sizes);

  Worker& worker_;
  Crown columns_;
  std::unique_ptr<LastTerm> last_;
  std::vector<Lines> spare_;  // the memory of finished nodes
  Lines block_;
  Lines overlaps_;
  Doubles left_;
  std::vector<double> bounds_;
  Doubles direction_;
  Lines rows_;
};

}  // namespace hatmatrix::subsets
