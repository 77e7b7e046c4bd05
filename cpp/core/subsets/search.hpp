// Exact best subsets: the entry point. docs/search.md explains the whole.
#pragma once

#include <functional>

#include "core/parallel.hpp"
#include "core/subsets/leaderboard.hpp"

namespace hatmatrix::subsets {

struct Request {
  Index n_best = 1;
  Index max_size = 0;
  Criterion criterion;
  double seconds = kInfinity;
  // Called on the caller's thread with the seconds used, the sizes settled and the sizes in all.
  std::function<void(double, Index, Index)> progress;
};

struct Finding {
  Terms terms;
  Index size = 0;
  double rss = 0;
  bool proven = false;
  double rss_bound = 0;
};

struct Findings {
  std::vector<Finding> models;  // by size and then RSS, or else by the criterion
  bool complete = false;
};

Findings search(const Problem& problem, const Request& request, Runner& runner);

}  // namespace hatmatrix::subsets
