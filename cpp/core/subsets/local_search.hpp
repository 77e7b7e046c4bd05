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

  // Forward selection from the included terms, and backward elimination too if that is quick.
  void sweep();
  // Backward elimination from the model with every term, if it is wanted and has not been begun.
  void eliminate();
  // About how long that takes.
  double seconds_to_eliminate() const { return 5e-10 * std::pow(problem_.columns, 3); }
  // Visits promising neighbours until there are none. The first call on a few wide terms stops
  // sooner, since their tree takes less time than that would.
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

  Terms neighbour(int drop, int add) const;
  void move_to(const Terms& terms);
  void record();
  bool grow(Index most);
  double score(Index size, double rss) const;
  bool improve(bool adds, bool drops);
  bool shrink();
  void go_backward();
  Step best_swap();
  void propose(int drop, int add, Index size, double rss);
  void propose_neighbours();

  const Problem& problem_;
  Leaderboard& board_;
  Pace pace_;
  Tableau tableau_;
  bool is_plain_;  // whether every term is one column
  Index places_;
  std::vector<Ranking> proposals_;  // by size, with predicted RSS
  std::vector<double> bars_;        // what a proposal of each size has to reach
  std::unordered_set<std::uint64_t> expanded_;
  std::minstd_rand random_;
  bool has_gone_backward_ = false;
  bool has_descended_ = false;
};

}  // namespace hatmatrix::subsets
