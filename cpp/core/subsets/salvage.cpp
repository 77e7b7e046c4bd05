#include "core/subsets/salvage.hpp"

#include <cmath>

namespace hatmatrix::subsets {
namespace {

// The work grows quickly towards the middle sizes, so go inwards from each end while time lasts.
void settle_ends(Trees& trees, double deadline) {
  const double halfway = (trees.watch.seconds() + deadline) / 2;
  const Index rank = trees.root() ? trees.root()->rows() : 0;
  const bool has_top = trees.root() && rank == trees.root()->response() &&
                       trees.all_sizes.most == trees.root()->size + rank;
  for (Sizes open = trees.unsettled(); has_top && !open.empty(); open = trees.unsettled()) {
    // Several sizes to a pass, which has a fixed cost.
    const Index least = std::max(open.least, open.most - rank / 32);
    if (!trees.pass({least, open.most}, 1, halfway)) break;
  }
  for (Sizes open = trees.unsettled(); !open.empty(); open = trees.unsettled()) {
    if (!trees.pass({open.least, open.least}, 1, deadline)) break;
  }
}

// In the sparse tree a size near that of the true model can be far easier than smaller ones.
void settle_easy_sizes(Trees& trees, double deadline) {
  constexpr double kTries = 10;
  const double each = (deadline - trees.watch.seconds()) / kTries;
  for (Index size = trees.all_sizes.least; size <= trees.all_sizes.most && trees.is_sparse(size);
       ++size) {
    if (trees.watch.seconds() >= deadline) return;
    if (!trees.settled(size))
      trees.pass({size, size}, 1, std::min(deadline, trees.watch.seconds() + each));
  }
}

// Passes that reach ever closer to the thresholds. Their cost is about exponential in the reach, so
// the last two say how far the next can go, and when it can go all the way. Returns false if even a
// short reach is too slow.
bool raise_floors(Trees& trees) {
  constexpr double kFirstReach = 0.02;
  constexpr double kLongestStep = 0.1;
  constexpr double kGrowth = 5;  // of the cost from one pass to the next
  double reach = 0;
  double step = kFirstReach;
  double last_cost = 0;
  while (!trees.unsettled().empty()) {
    const double start = trees.watch.seconds();
    if (!trees.pass(trees.unsettled(), reach + step,
                    reach == 0 ? trees.after(0.05) : trees.request.seconds))
      break;
    reach += step;
    const double cost = trees.watch.seconds() - start;
    const double affordable = std::log((trees.request.seconds - trees.watch.seconds()) / cost);
    if (!(affordable > 0)) break;
    const double rate = last_cost > 0 ? std::max(std::log(cost / last_cost), 0.1) / step : 0;
    last_cost = cost;
    const bool measured = cost > trees.request.seconds / 200;
    if (measured && rate > 0 && rate * (1 - reach) < affordable) {
      step = 1 - reach + kTie;
    } else {
      const double growth = std::min(std::log(kGrowth), 0.7 * affordable);
      step = std::min({kLongestStep, 2 * step, growth / rate});
    }
  }
  return reach > 0;
}

}  // namespace

void salvage(Trees& trees) {
  constexpr Index kPatience = 50;
  if (trees.unsettled().empty()) return;
  trees.eliminate_if_time_allows();
  trees.set_up_sparse(trees.after(0.2));
  trees.bound_at_root(trees.after(0.2));
  trees.improve_locally(trees.after(0.2), kPatience);
  settle_easy_sizes(trees, trees.after(0.4));
  settle_ends(trees, trees.after(0.2));
  if (!raise_floors(trees)) settle_ends(trees, trees.after(0.8));
  trees.improve_locally(trees.request.seconds, std::numeric_limits<Index>::max());
}

}  // namespace hatmatrix::subsets
