// The search from the small end, for a few terms among very many. A node costs p times the few
// columns in play, where the other trees cost p^2. Each size has its own tree, which adds the term
// that the relaxation leans on most, and then goes on without it.
#pragma once

#include "core/subsets/sparse/diagonal.hpp"

namespace hatmatrix::subsets {

class SparseTree {
 public:
  // False if there are more columns than rows and no ridge, so that the bound cannot exist.
  static bool may_bound(const Problem& problem);
  // Whether the problem has the shape for this tree at that size. One with a ridge has no other.
  static bool suits(const Problem& problem, Index size);
  // From the included terms alone to all terms: with a ridge no column depends on others.
  static Sizes sizes_under_ridge(const Problem& problem);

  // Takes time in p^3, or in np with a ridge, and throws Stopped at the deadline. Here and in
  // raise_floors(), the worker must be the only one running, on the caller's thread.
  SparseTree(Index largest_size, Worker& worker);

  // Whether this is the tree for models of that size.
  bool takes(Index size) const;
  // Searches the branch's sizes from the smallest up, and returns those that it does not take.
  Sizes explore(const Branch& branch, Worker& worker) const;
  // Raises the least RSS that each size can have, from the bounds at the root.
  void raise_floors(const Branch& root, std::vector<double>& floors, Worker& worker) const;
  // Submits good models of the small sizes, by additions and swaps, in place of the local search.
  void find_models(const Branch& root, Worker& worker) const;

 private:
  const Problem& problem_;
  sparse::Gram gram_;
  sparse::Diagonals diagonals_;
};

}  // namespace hatmatrix::subsets
