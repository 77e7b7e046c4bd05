// Exact best subsets: the entry point. docs/search.md explains the whole.
#pragma once

#include <functional>
#include <optional>

#include "core/subsets/worker.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::subsets {

// The share of a time limit that goes on the proof. It lets a search that needs t seconds be proved
// under a limit of 1.2 t.
inline constexpr double kShareForProof = 0.85;

// A search in progress, or a share of one, that another process can take up. RSS are those of a
// response of unit length.
struct Piece {
  std::vector<Model> sealed;  // the board as it was sealed, which decides ties
  std::vector<Model> found;   // the best since
  std::vector<Branch> branches;
};

struct Request {
  Index n_best = 1;
  Index max_size = 0;
  Criterion criterion;
  double seconds = kInfinity;
  // Called on the caller's thread with the seconds used, the sizes settled and the sizes in all.
  std::function<void(double, Index, Index)> progress;
  // Where to go on from. Every model outside its branches must have been searched.
  std::optional<Piece> piece;
  // After this many seconds in the tree, hand back the branches that are left.
  double slice = kInfinity;
};

struct Finding {
  Terms terms;
  Index size = 0;
  double rss = 0;
  bool proven = false;
  double rss_bound = 0;
  bool separated = false;  // only in a search by likelihood
};

struct Findings {
  std::vector<Finding> models;  // by size and then RSS, or else by the criterion
  bool complete = false;
  Piece rest;  // after a slice
};

Findings search(const Problem& problem, const Request& request, Runner& runner);

}  // namespace hatmatrix::subsets
