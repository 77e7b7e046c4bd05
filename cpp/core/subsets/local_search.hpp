// Good models of every size, found without proof: greedy passes up and down, and then, from every
// model that is among the best of its size, each step that adds, drops or swaps one term.
#pragma once

#include <random>
#include <unordered_set>

#include "core/subsets/leaderboard.hpp"
#include "core/subsets/tableau.hpp"

namespace hatmatrix::subsets {

class LocalSearch {
 public:
  LocalSearch(const Problem& problem, Leaderboard& board, Watch& watch);

  // Forward selection from the included terms, and, if it reaches the full model, backward
  // elimination.
  void sweep();
  // Visits promising neighbours until there are none.
  void descend();
  // Replaces a few terms of the best model of this size at random, and descends from there.
  void perturb(Index size);

  // Under a criterion, sizes far above the best one are not worth the effort.
  Index largest_size() const;

 private:
  struct Step {
    int drop = -1;
    int add = -1;
    double rss = kInfinity;
  };

  bool can_add(int term, int dropped) const;
  bool can_drop(int term) const;
  Terms neighbour(int drop, int add) const;
  void move_to(const Terms& terms);
  void record();
  bool grow(Index most);
  Step best_step(bool swaps);
  void propose(int drop, int add, Index size, double rss);
  void propose_neighbours();

  const Problem& problem_;
  Leaderboard& board_;
  Pace pace_;
  Tableau tableau_;
  Index places_;
  std::vector<Ranking> proposals_;  // by size, with predicted RSS
  std::vector<double> bars_;        // what a proposal of each size has to reach
  std::unordered_set<std::uint64_t> expanded_;
  std::minstd_rand random_;
};

}  // namespace hatmatrix::subsets
