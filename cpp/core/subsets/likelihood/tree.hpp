// The tree of a search by likelihood. A node ranks its free terms by what the parabola says that
// each costs. Child k drops the k-th, fixes the stronger ones and keeps the weaker ones free.
//
// A child meets three tests, each some tens of times dearer than the last: the anchor's tally,
// which reads no row; one pass, for the v that the parabola proposes; and a fit, which makes a new
// anchor.
#pragma once

#include <deque>

#include "core/subsets/likelihood/anchor.hpp"
#include "core/subsets/likelihood/judge.hpp"

namespace hatmatrix::subsets::likelihood {

class Tree {
 public:
  Tree(Setting& setting, Worker& worker)
      : setting_(setting), worker_(worker), problem_(worker.problem()), judge_(setting, worker) {}

  // The branch's multipliers, if any, are coefficients to start from.
  void explore(const Branch& branch);

 private:
  struct Node {
    Terms fixed;
    Terms free;
    Index size = 0;  // of the fixed terms
    Sizes sizes;
    double floor = 0;  // under every deviance in it
    Anchor* anchor = nullptr;
    Parabola parabola;
    Tally tally;
    std::vector<double> costs;        // by term
    std::vector<double> shares;       // by rank: what dropping it surely adds to `base`
    std::vector<Index> sizes_before;  // by rank: of the fixed terms and the stronger ones
    double base = 0;
    Lines least;  // [k][s]: the least sum of shares from rank k on, if terms of size s are kept
  };

  Node& node_at(Index depth);
  Index size_of(int term) const { return problem_.size_of(1, problem_.terms[term].width); }
  Index most_size(const Node& node) const;
  double highest_limit(Sizes sizes) const;
  double price(Sizes sizes) const;
  double unit_at(const Anchor& anchor) const;

  void refit(Index depth, const Coefficients& guess, const Doubles* reach);
  int first_dependent(const Node& node, const std::vector<Index>& columns) const;
  void settle(Index depth, int term, const Coefficients& guess);
  static bool is_last_place(const Node& node);
  void fill_last_place(const Node& node, const Coefficients& guess);
  void visit(Index depth);
  double leverage(const Parabola& parabola, Index slot) const;
  void rank(Node& node);
  void share_out(Node& node);
  Sizes open_sizes(const Node& node, Index k) const;
  std::optional<Branch> detach(const Node& node, Index k) const;
  void split(const Node& node, Index k, Sizes sizes, Terms& gone, Terms& free) const;
  bool needs_anchor(const Node& node, const Node& child, double strain) const;
  void try_child(Index depth, Index k, Sizes sizes);

  Setting& setting_;
  Worker& worker_;
  const Problem& problem_;
  Judge judge_;
  std::deque<Node> nodes_;  // by depth
  std::deque<Anchor> anchors_;
  Index anchors_in_use_ = 0;
  Parabola alone_;
  Terms gone_;
  std::vector<Index> dropped_;
  std::vector<Index> kept_;
  std::vector<double> keys_;
  Doubles reciprocals_;  // of the diagonal of C at the first slot of each free term, or else 0
};

}  // namespace hatmatrix::subsets::likelihood
