// The searches for least squares, and which of them takes a size: enumeration for a few additions,
// the sparse tree for a few terms among very many, and the dense trees for the rest.
#pragma once

#include "core/subsets/local_search.hpp"
#include "core/subsets/remainder.hpp"
#include "core/subsets/sparse/tree.hpp"
#include "core/subsets/standing.hpp"

namespace hatmatrix::subsets {

class Trees : public Standing {
 public:
  // Fixes the included terms, and finds the sizes that exist.
  Trees(const Problem& of_problem, const Request& for_request, Runner& runner);

  const std::optional<Remainder>& root() const { return root_; }
  bool is_sparse(Index size) const { return sparse_ && sparse_->takes(size); }
  // Whether one pass over all the sizes has no chance, and would hold up the small ones for ever.
  bool is_far_too_large() const;

  void start_locally();
  void eliminate_if_time_allows();
  // Stops early once `patience` rounds have brought nothing.
  void improve_locally(double deadline, Index patience);
  void set_up_sparse(double deadline);
  void bound_at_root(double deadline);

  // Searches these sizes up to the share `reach` of the way from the least possible RSS to the
  // threshold, and raises their floors if it finishes.
  bool pass(Sizes sizes, double reach, double deadline);
  std::vector<Branch> share(Pass& pass, std::vector<Branch> branches, bool sparse = true);

 private:
  void take_turns(Sizes sizes, std::vector<double> ceilings);
  bool is_enumerated(Index size) const;
  bool pass_few(Index size, const std::vector<double>& ceilings, double deadline);

  std::optional<Remainder> root_;  // none under a ridge, which only the sparse tree knows of
  std::optional<SparseTree> sparse_;
  std::vector<double> root_floors_;  // the floors before any pass
  std::optional<LocalSearch> local_;
};

}  // namespace hatmatrix::subsets
