// The order of work. A search is a local search and then one pass over the trees. Under a time
// limit that pass gets most of the time, so that a limit never slows a proof, and if it fails, the
// rest is salvaged.
#include "core/subsets/search.hpp"

#include "core/subsets/salvage.hpp"

namespace hatmatrix::subsets {

Findings search(const Problem& problem, const Request& request, Runner& runner) {
  Trees trees(problem, request, runner);
  if (trees.all_sizes.empty()) return {{}, true, {}};
  if (request.piece) {
    trees.restore(*request.piece);
  } else {
    trees.start_locally();
  }
  // Two additions cost less to enumerate than the sparse tree does to set up.
  const Sizes open = trees.unsettled();
  if (!trees.root() ||
      (open.most > trees.all_sizes.least + 2 && SparseTree::suits(problem, open.least))) {
    trees.set_up_sparse(trees.root() ? trees.after(kShareForProof) : request.seconds);
  }
  // Where the bound is weak it is also slow to find, and must not hold up the other trees.
  constexpr double kLeastSeconds = 0.01;
  const double soon = std::min(trees.after(0.2), 2 * trees.watch.seconds() + kLeastSeconds);
  if (!request.piece) trees.bound_at_root(soon);
  Piece rest;
  if (request.slice < kInfinity) {
    rest = trees.work_a_slice([&](Pass& pass, std::vector<Branch> branches) {
      return trees.share(pass, std::move(branches));
    });
  } else if (request.piece) {
    trees.settle_outside(request.piece->branches);
    salvage(trees);
  } else if (request.seconds == kInfinity) {
    trees.pass(trees.unsettled(), 1, kInfinity);
  } else {
    constexpr double kShareForLongShot = 0.05;
    const double share = trees.is_far_too_large() ? kShareForLongShot : kShareForProof;
    trees.pass(trees.unsettled(), 1, trees.after(share));
    salvage(trees);
  }
  Findings result = trees.findings();
  result.rest = std::move(rest);
  return result;
}

}  // namespace hatmatrix::subsets
