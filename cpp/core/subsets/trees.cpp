#include "core/subsets/trees.hpp"

#include <cmath>

#include "core/subsets/enumeration.hpp"
#include "core/subsets/remainder_tree.hpp"

namespace hatmatrix::subsets {

Trees::Trees(const Problem& of_problem, const Request& for_request, Runner& runner)
    : Standing(of_problem, for_request, runner) {
  Pass pass = full_pass();
  Worker worker(pass, 0);
  worker.submit(problem.included);
  if (problem.ridge.empty()) {
    root_.emplace(problem);
    if (!problem.included.empty()) {
      Split split;
      for (const Part& part : root_->free) {
        (problem.terms[part.term].included ? split.settled : split.free).push_back(part);
      }
      root_ = Remainder(*root_, split, worker);
    }
    root_->triangulate(worker);
    all_sizes = {root_->size, root_->most_size(problem)};
    std::ranges::fill(floors, root_->least_rss() * (1 - kTie / 4));
  } else {
    all_sizes = SparseTree::sizes_under_ridge(problem);
  }
  all_sizes.most = std::min(all_sizes.most, request.max_size);
  if (!all_sizes.empty()) floors[all_sizes.least] = kInfinity;
  root_floors_ = floors;
}

bool Trees::is_far_too_large() const {
  constexpr Index kManyTerms = 200;
  constexpr Index kManySizes = 12;
  const Sizes open = unsettled();
  if (!open.empty() && is_sparse(open.most)) return false;  // it takes the sizes in turn
  const bool wide = root_ && root_->response() > 2 * root_->rows();
  const bool every_size = !board.has_criterion() && std::ssize(problem.terms) > kManyTerms;
  return (wide || every_size) && open.most - open.least > kManySizes;
}

void Trees::start_locally() {
  if (root_) {
    watch.finishes(request.seconds, [&] {
      local_.emplace(problem, board, watch);
      local_->sweep();
    });
    if (local_) watch.finishes(after(is_far_too_large() ? 0.3 : 1), [&] { local_->descend(); });
  } else {
    set_up_sparse(request.seconds);
    if (sparse_) alone(after(0.3), [&](Worker& by) { sparse_->find_models(whole(all_sizes), by); });
  }
  board.seal();
}

// Half an elimination is worth nothing, so it gets all the time that is left, or none.
void Trees::eliminate_if_time_allows() {
  if (local_ && watch.seconds() + local_->seconds_to_eliminate() < request.seconds) {
    watch.finishes(request.seconds, [&] { local_->eliminate(); });
  }
}

void Trees::improve_locally(double deadline, Index patience) {
  if (!root_) return;
  watch.finishes(deadline, [&] {
    watch.check(0);
    if (!local_) local_.emplace(problem, board, watch);
    local_->descend();
    for (Index idle = 0; idle < patience && !unsettled().empty(); ++idle) {
      watch.check(0);
      const long version = board.version();
      for (Index size = all_sizes.least; size <= local_->largest_size(); ++size) {
        if (!settled(size)) local_->perturb(size);
      }
      if (board.version() != version) idle = 0;
    }
  });
}

void Trees::set_up_sparse(double deadline) {
  if (sparse_ || unsettled().empty() || !SparseTree::may_bound(problem)) return;
  alone(deadline, [&](Worker& worker) { sparse_.emplace(unsettled().most, worker); });
}

void Trees::bound_at_root(double deadline) {
  if (!sparse_) return;
  alone(deadline, [&](Worker& by) { sparse_->raise_floors(whole(all_sizes), root_floors_, by); });
  std::ranges::transform(floors, root_floors_, floors.begin(), std::ranges::max);
}

std::vector<Branch> Trees::share(Pass& pass, std::vector<Branch> branches, bool sparse) {
  constexpr Index kWorthThreads = 28;  // columns
  const int threads = problem.columns < kWorthThreads ? 1 : watch.runner().threads();
  return pass.share(std::move(branches), threads, [&](Worker& worker, const Branch& branch) {
    const Sizes rest = sparse && sparse_ ? sparse_->explore(branch, worker) : branch.sizes;
    if (rest.empty()) return;
    if (!root_) throw Stopped();  // the time ran out while the sparse tree was being set up
    explore(*root_, {branch.fixed, branch.free, rest}, worker);
  });
}

bool Trees::pass(Sizes sizes, double reach, double deadline) {
  std::vector<double> ceilings(floors.size(), -1);
  for (Index size = sizes.least; size <= sizes.most; ++size) {
    if (settled(size)) continue;
    // Each tree starts from what it can prove at once.
    const double least = !root_ || is_sparse(size) ? root_floors_[size] : root_->least_rss();
    const double threshold = std::min(board.threshold(size), 1.0);
    ceilings[size] = reach < 1 ? least + reach * (threshold - least) : kInfinity;
    if (ceilings[size] <= floors[size]) ceilings[size] = -1;
  }
  for (; !sizes.empty() && is_enumerated(sizes.least); ++sizes.least) {
    if (ceilings[sizes.least] >= 0 && !pass_few(sizes.least, ceilings, deadline)) return false;
    floors[sizes.least] = std::max(floors[sizes.least], ceilings[sizes.least]);
  }
  return sizes.empty() || watch.finishes(deadline, [&] { take_turns(sizes, ceilings); });
}

// The sparse tree goes up through its sizes. Which tree is quicker cannot be told beforehand, so
// the others get turns at all the sizes: shorter ones the more columns there are, and none that is
// too short to invert G in. Either goes on where it left off.
void Trees::take_turns(Sizes sizes, std::vector<double> ceilings) {
  constexpr double kEvenColumns = 160;
  constexpr double kSecondsPerCube = 1e-9;
  const auto columns = static_cast<double>(problem.columns);
  // The sparse tree works with cross-products, which cannot tell nearly perfect fits apart.
  constexpr double kNearlyPerfect = 1e-9;
  const double least_wanted = board.threshold(sizes.most);
  const bool blunt = 0 < least_wanted && least_wanted < kNearlyPerfect;
  const double dense_share = blunt ? 1 : std::min(std::pow(kEvenColumns / columns, 2), 1.0);
  double turn = root_ ? kSecondsPerCube * std::pow(columns, 3) / dense_share : kInfinity;
  double turn_ends = watch.seconds() + turn;
  const auto work = [&](std::vector<Branch>& branches, bool sparse, double until) {
    watch.check(0);
    Pass pass(problem, board, watch, ceilings);
    pass.hand_back_at = until;
    branches = share(pass, std::move(branches), sparse);
  };
  const auto record = [&](Index size) {
    floors[size] = std::max(floors[size], std::exchange(ceilings[size], -1));
  };

  std::vector<Branch> dense{whole(sizes)};
  for (; !sizes.empty() && !dense.empty() && is_sparse(sizes.least); record(sizes.least++)) {
    if (ceilings[sizes.least] < 0 || settled(sizes.least)) continue;
    std::vector<Branch> sparse{whole({sizes.least, sizes.least})};
    for (work(sparse, true, turn_ends); !sparse.empty(); work(sparse, true, turn_ends)) {
      work(dense, false, watch.seconds() + dense_share * turn);
      if (dense.empty()) break;
      turn *= 2;
      turn_ends = watch.seconds() + turn;
    }
  }
  if (!sizes.empty() && !dense.empty()) work(dense, false, kInfinity);
  for (Index size = sizes.least; size <= sizes.most; ++size) record(size);
}

bool Trees::is_enumerated(Index size) const {
  return root_ && size - root_->size <= few_additions(std::ssize(root_->free)) &&
         all_plain(problem, root_->free);
}

// Where both can search a size, the sparse tree gets as long as the enumeration would take.
bool Trees::pass_few(Index size, const std::vector<double>& ceilings, double deadline) {
  constexpr double kSecondsPerSubset = 2e-10;
  const Index additions = size - all_sizes.least;
  const double subsets = std::pow(problem.columns, additions) / std::tgamma(additions + 1);
  const auto finishes = [&](double by, const std::function<void(Pass&)>& stage) {
    Pass pass(problem, board, watch, ceilings);
    return watch.finishes(by, [&] {
      watch.check(0);
      stage(pass);
    });
  };
  if (is_sparse(size)) {
    const auto search = [&](Pass& pass) { share(pass, {whole({size, size})}); };
    const double allowed = kSecondsPerSubset * (subsets + std::pow(problem.columns, 3) / 10);
    if (finishes(std::min(deadline, watch.seconds() + allowed), search)) return true;
  }
  // One enumeration cannot be split into branches, so the threads share it by columns.
  return finishes(deadline, [&](Pass& pass) {
    Worker worker(pass, 0);
    enumerate(*root_, additions, worker, watch.runner().threads_for(6 * subsets));
  });
}

}  // namespace hatmatrix::subsets
