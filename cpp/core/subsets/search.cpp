// The order of work. A search is a local search and then one pass over the trees: the sparse one
// for a few terms among very many, and the dense ones for the rest. Under a time limit that pass
// gets most of the time, so that a limit never slows a proof. If it fails, the rest goes on what is
// then worth having: better models, proofs for the smallest and largest sizes, and higher bounds
// for the others.
#include "core/subsets/search.hpp"

#include <cmath>

#include "core/subsets/enumeration.hpp"
#include "core/subsets/local_search.hpp"
#include "core/subsets/remainder_tree.hpp"
#include "core/subsets/sparse/tree.hpp"

namespace hatmatrix::subsets {
namespace {

// Of the time limit. The first lets a search that needs t seconds be proved under a limit of 1.2 t.
constexpr double kShareForProof = 0.85;
constexpr double kShareForLongShot = 0.05;

// The search sees a response of unit length.
Criterion rescaled(Criterion criterion, const Problem& problem) {
  if (criterion.logarithmic) return criterion;
  const double length = problem.response_length;
  for (double& penalty : criterion.penalty) penalty = penalty / length / length;
  return criterion;
}

class Search {
 public:
  Search(const Problem& problem, const Request& request, Runner& runner);
  Findings run();

 private:
  bool settled(Index size) const { return floors_[size] >= board_.threshold(size); }
  Sizes unsettled() const;
  double after(double share) const;
  void report() const;

  void prepare();
  // Runs a stage with one worker, and says whether it finished.
  bool alone(double deadline, const std::function<void(Worker&)>& stage);
  void start_locally();
  void set_up_sparse(double deadline);
  void bound_at_root(double deadline);
  bool is_sparse(Index size) const { return sparse_ && sparse_->takes(size); }
  void improve_locally(double deadline, Index patience);
  void restore(const Piece& piece);
  std::vector<Model> models() const;
  Branch whole(Sizes sizes) const;
  std::vector<Branch> share(Pass& pass, std::vector<Branch> branches, bool sparse = true);
  void settle_outside(const std::vector<Branch>& branches);
  bool pass(Sizes sizes, double reach, double deadline);
  void take_turns(Sizes sizes, std::vector<double> ceilings);
  bool is_enumerated(Index size) const;
  bool pass_few(Index size, const std::vector<double>& ceilings, double deadline);
  Piece work_a_slice();
  bool is_far_too_large() const;
  void salvage();
  void settle_ends(double deadline);
  void settle_easy_sizes(double deadline);
  bool raise_floors();
  Findings findings() const;

  const Problem& problem_;
  const Request& request_;
  Watch watch_;
  Leaderboard board_;
  std::optional<Remainder> root_;  // none under a ridge, which only the sparse tree knows of
  std::optional<SparseTree> sparse_;
  Sizes sizes_;
  // Every model that the board would take has at least this RSS, by size.
  std::vector<double> floors_;
  std::vector<double> root_floors_;  // the same, before any pass
  std::optional<LocalSearch> local_;
};

Search::Search(const Problem& problem, const Request& request, Runner& runner)
    : problem_(problem),
      request_(request),
      watch_(runner, [this] { report(); }),
      board_(request.max_size, request.n_best, rescaled(request.criterion, problem),
             problem.perfect()),
      floors_(request.max_size + 1, 0) {}

Sizes Search::unsettled() const {
  Sizes sizes = sizes_;
  while (!sizes.empty() && settled(sizes.most)) --sizes.most;
  while (!sizes.empty() && settled(sizes.least)) ++sizes.least;
  return sizes;
}

Branch Search::whole(Sizes sizes) const {
  Branch branch{{}, {}, sizes};
  for (int t = 0; t < std::ssize(problem_.terms); ++t) {
    (problem_.terms[t].included ? branch.fixed : branch.free).push_back(t);
  }
  return branch;
}

// The deadline for a stage that may use this share of the time that is left.
double Search::after(double share) const {
  const double now = watch_.seconds();
  return now + share * std::max(request_.seconds - now, 0.0);
}

void Search::report() const {
  if (!request_.progress) return;
  Index done = 0;
  for (Index size = sizes_.least; size <= sizes_.most; ++size) done += settled(size) ? 1 : 0;
  request_.progress(watch_.seconds(), done, sizes_.most - sizes_.least + 1);
}

// Fixes the included terms, and finds the sizes that exist.
void Search::prepare() {
  Pass pass(problem_, board_, watch_, std::vector(floors_.size(), kInfinity));
  Worker worker(pass, 0);
  worker.submit(problem_.included);
  if (problem_.ridge.empty()) {
    root_.emplace(problem_);
    if (!problem_.included.empty()) {
      Split split;
      for (const Part& part : root_->free) {
        (problem_.terms[part.term].included ? split.settled : split.free).push_back(part);
      }
      root_ = Remainder(*root_, split, worker);
    }
    root_->triangulate(worker);
    sizes_ = {root_->size, root_->most_size(problem_)};
    std::ranges::fill(floors_, root_->least_rss() * (1 - kTie / 4));
  } else {
    sizes_ = SparseTree::sizes_under_ridge(problem_);
  }
  sizes_.most = std::min(sizes_.most, request_.max_size);
  if (!sizes_.empty()) floors_[sizes_.least] = kInfinity;
  root_floors_ = floors_;
}

bool Search::alone(double deadline, const std::function<void(Worker&)>& stage) {
  return watch_.finishes(deadline, [&] {
    Pass pass(problem_, board_, watch_, std::vector(floors_.size(), kInfinity));
    Worker worker(pass, 0);
    stage(worker);
  });
}

void Search::start_locally() {
  if (root_) {
    watch_.finishes(request_.seconds, [&] {
      local_.emplace(problem_, board_, watch_);
      local_->sweep();
    });
    if (local_) watch_.finishes(after(is_far_too_large() ? 0.3 : 1), [&] { local_->descend(); });
  } else {
    set_up_sparse(request_.seconds);
    if (sparse_) alone(after(0.3), [&](Worker& by) { sparse_->find_models(whole(sizes_), by); });
  }
  board_.seal();
}

void Search::set_up_sparse(double deadline) {
  if (sparse_ || unsettled().empty() || !SparseTree::may_bound(problem_)) return;
  alone(deadline, [&](Worker& worker) { sparse_.emplace(unsettled().most, worker); });
}

void Search::bound_at_root(double deadline) {
  if (!sparse_) return;
  alone(deadline, [&](Worker& by) { sparse_->raise_floors(whole(sizes_), root_floors_, by); });
  std::ranges::transform(floors_, root_floors_, floors_.begin(), std::ranges::max);
}

void Search::restore(const Piece& piece) {
  for (const Model& model : piece.sealed) board_.offer(model);
  board_.seal();
  for (const Model& model : piece.found) board_.offer(model);
}

std::vector<Model> Search::models() const {
  std::vector<Model> models;
  for (Index size = 0; size <= board_.max_size(); ++size) {
    models.insert(models.end(), board_.of_size(size).begin(), board_.of_size(size).end());
  }
  return models;
}

// Stops early once `patience` rounds have brought nothing.
void Search::improve_locally(double deadline, Index patience) {
  if (!root_) return;
  watch_.finishes(deadline, [&] {
    watch_.check(0);
    if (!local_) local_.emplace(problem_, board_, watch_);
    local_->descend();
    for (Index idle = 0; idle < patience && !unsettled().empty(); ++idle) {
      watch_.check(0);
      const long version = board_.version();
      for (Index size = sizes_.least; size <= local_->largest_size(); ++size) {
        if (!settled(size)) local_->perturb(size);
      }
      if (board_.version() != version) idle = 0;
    }
  });
}

std::vector<Branch> Search::share(Pass& pass, std::vector<Branch> branches, bool sparse) {
  constexpr Index kWorthThreads = 28;  // columns
  const int threads = problem_.columns < kWorthThreads ? 1 : watch_.runner().threads();
  return pass.share(std::move(branches), threads, [&](Worker& worker, const Branch& branch) {
    const Sizes rest = sparse && sparse_ ? sparse_->explore(branch, worker) : branch.sizes;
    if (rest.empty()) return;
    if (!root_) throw Stopped();  // the time ran out while the sparse tree was being set up
    explore(*root_, {branch.fixed, branch.free, rest}, worker);
  });
}

// The sizes that none of these branches has are proved.
void Search::settle_outside(const std::vector<Branch>& branches) {
  for (Index size = sizes_.least; size <= sizes_.most; ++size) {
    const auto has_size = [&](const Branch& branch) {
      return branch.sizes.least <= size && size <= branch.sizes.most;
    };
    if (std::ranges::none_of(branches, has_size)) floors_[size] = kInfinity;
  }
}

// Searches these sizes up to the share `reach` of the way from the least possible RSS to the
// threshold, and raises their floors if it finishes.
bool Search::pass(Sizes sizes, double reach, double deadline) {
  std::vector<double> ceilings(floors_.size(), -1);
  for (Index size = sizes.least; size <= sizes.most; ++size) {
    if (settled(size)) continue;
    // Each tree starts from what it can prove at once.
    const double least = !root_ || is_sparse(size) ? root_floors_[size] : root_->least_rss();
    const double threshold = std::min(board_.threshold(size), 1.0);
    ceilings[size] = reach < 1 ? least + reach * (threshold - least) : kInfinity;
    if (ceilings[size] <= floors_[size]) ceilings[size] = -1;
  }
  for (; !sizes.empty() && is_enumerated(sizes.least); ++sizes.least) {
    if (ceilings[sizes.least] >= 0 && !pass_few(sizes.least, ceilings, deadline)) return false;
    floors_[sizes.least] = std::max(floors_[sizes.least], ceilings[sizes.least]);
  }
  return sizes.empty() || watch_.finishes(deadline, [&] { take_turns(sizes, ceilings); });
}

// The sparse tree goes up through its sizes. Which tree is quicker cannot be told beforehand, so
// the others get turns at all the sizes: shorter ones the more columns there are, and none that is
// too short to invert G in. Either goes on where it left off.
void Search::take_turns(Sizes sizes, std::vector<double> ceilings) {
  constexpr double kEvenColumns = 160;
  constexpr double kSecondsPerCube = 1e-9;
  const auto columns = static_cast<double>(problem_.columns);
  // The sparse tree works with cross-products, which cannot tell nearly perfect fits apart.
  constexpr double kNearlyPerfect = 1e-9;
  const double least_wanted = board_.threshold(sizes.most);
  const bool blunt = 0 < least_wanted && least_wanted < kNearlyPerfect;
  const double dense_share = blunt ? 1 : std::min(std::pow(kEvenColumns / columns, 2), 1.0);
  double turn = root_ ? kSecondsPerCube * std::pow(columns, 3) / dense_share : kInfinity;
  double turn_ends = watch_.seconds() + turn;
  const auto work = [&](std::vector<Branch>& branches, bool sparse, double until) {
    watch_.check(0);
    Pass pass(problem_, board_, watch_, ceilings);
    pass.hand_back_at = until;
    branches = share(pass, std::move(branches), sparse);
  };
  const auto record = [&](Index size) {
    floors_[size] = std::max(floors_[size], std::exchange(ceilings[size], -1));
  };

  std::vector<Branch> dense{whole(sizes)};
  for (; !sizes.empty() && !dense.empty() && is_sparse(sizes.least); record(sizes.least++)) {
    if (ceilings[sizes.least] < 0 || settled(sizes.least)) continue;
    std::vector<Branch> sparse{whole({sizes.least, sizes.least})};
    for (work(sparse, true, turn_ends); !sparse.empty(); work(sparse, true, turn_ends)) {
      work(dense, false, watch_.seconds() + dense_share * turn);
      if (dense.empty()) break;
      turn *= 2;
      turn_ends = watch_.seconds() + turn;
    }
  }
  if (!sizes.empty() && !dense.empty()) work(dense, false, kInfinity);
  for (Index size = sizes.least; size <= sizes.most; ++size) record(size);
}

bool Search::is_enumerated(Index size) const {
  return root_ && size - root_->size <= few_additions(std::ssize(root_->free)) &&
         all_plain(problem_, root_->free);
}

// Where both can search a size, the sparse tree gets as long as the enumeration would take.
bool Search::pass_few(Index size, const std::vector<double>& ceilings, double deadline) {
  constexpr double kSecondsPerSubset = 2e-10;
  const Index additions = size - sizes_.least;
  const double subsets = std::pow(problem_.columns, additions) / std::tgamma(additions + 1);
  const auto finishes = [&](double by, const std::function<void(Pass&)>& stage) {
    Pass pass(problem_, board_, watch_, ceilings);
    return watch_.finishes(by, [&] {
      watch_.check(0);
      stage(pass);
    });
  };
  if (is_sparse(size)) {
    const auto search = [&](Pass& pass) { share(pass, {whole({size, size})}); };
    const double allowed = kSecondsPerSubset * (subsets + std::pow(problem_.columns, 3) / 10);
    if (finishes(std::min(deadline, watch_.seconds() + allowed), search)) return true;
  }
  // One enumeration cannot be split into branches, so the threads share it by columns.
  return finishes(deadline, [&](Pass& pass) {
    Worker worker(pass, 0);
    enumerate(*root_, additions, worker, watch_.runner().threads_for(6 * subsets));
  });
}

// The work grows quickly towards the middle sizes, so go inwards from each end while time lasts.
void Search::settle_ends(double deadline) {
  const double halfway = (watch_.seconds() + deadline) / 2;
  const Index rank = root_ ? root_->rows() : 0;
  const bool has_top = root_ && rank == root_->response() && sizes_.most == root_->size + rank;
  for (Sizes open = unsettled(); has_top && !open.empty(); open = unsettled()) {
    // Several sizes to a pass, which has a fixed cost.
    const Index least = std::max(open.least, open.most - rank / 32);
    if (!pass({least, open.most}, 1, halfway)) break;
  }
  for (Sizes open = unsettled(); !open.empty(); open = unsettled()) {
    if (!pass({open.least, open.least}, 1, deadline)) break;
  }
}

// In the sparse tree a size near that of the true model can be far easier than smaller ones.
void Search::settle_easy_sizes(double deadline) {
  constexpr double kTries = 10;
  const double each = (deadline - watch_.seconds()) / kTries;
  for (Index size = sizes_.least; size <= sizes_.most && is_sparse(size); ++size) {
    if (watch_.seconds() >= deadline) return;
    if (!settled(size)) pass({size, size}, 1, std::min(deadline, watch_.seconds() + each));
  }
}

// Passes that reach ever closer to the thresholds. Their cost is about exponential in the reach, so
// the last two say how far the next can go, and when it can go all the way. Returns false if even a
// short reach is too slow.
bool Search::raise_floors() {
  constexpr double kFirstReach = 0.02;
  constexpr double kLongestStep = 0.1;
  constexpr double kGrowth = 5;  // of the cost from one pass to the next
  double reach = 0;
  double step = kFirstReach;
  double last_cost = 0;
  while (!unsettled().empty()) {
    const double start = watch_.seconds();
    if (!pass(unsettled(), reach + step, reach == 0 ? after(0.05) : request_.seconds)) break;
    reach += step;
    const double cost = watch_.seconds() - start;
    const double affordable = std::log((request_.seconds - watch_.seconds()) / cost);
    if (!(affordable > 0)) break;
    const double rate = last_cost > 0 ? std::max(std::log(cost / last_cost), 0.1) / step : 0;
    last_cost = cost;
    const bool measured = cost > request_.seconds / 200;
    if (measured && rate > 0 && rate * (1 - reach) < affordable) {
      step = 1 - reach + kTie;
    } else {
      const double growth = std::min(std::log(kGrowth), 0.7 * affordable);
      step = std::min({kLongestStep, 2 * step, growth / rate});
    }
  }
  return reach > 0;
}

// If time runs out, the branches come back as they came.
Piece Search::work_a_slice() {
  Piece piece = request_.piece ? *request_.piece : Piece{models(), {}, {whole(unsettled())}};
  Pass pass(problem_, board_, watch_, std::vector(floors_.size(), kInfinity));
  // Setting up must stay a small part of the work, however short the slice.
  constexpr double kWorkPerSetUp = 5;
  const double set_up = request_.piece ? watch_.seconds() : 0;
  pass.hand_back_at = watch_.seconds() + std::max(request_.slice, kWorkPerSetUp * set_up);
  watch_.finishes(request_.seconds, [&] { piece.branches = share(pass, piece.branches); });
  settle_outside(piece.branches);
  piece.found = models();
  return piece;
}

// Whether one pass over all the sizes has no chance, and would hold up the small ones for ever.
bool Search::is_far_too_large() const {
  constexpr Index kManyTerms = 200;
  constexpr Index kManySizes = 12;
  const Sizes open = unsettled();
  if (!open.empty() && is_sparse(open.most)) return false;  // it takes the sizes in turn
  const bool wide = root_ && root_->response() > 2 * root_->rows();
  const bool every_size = !board_.has_criterion() && std::ssize(problem_.terms) > kManyTerms;
  return (wide || every_size) && open.most - open.least > kManySizes;
}

// Uses all the time that is left, unless every size is proved first.
void Search::salvage() {
  constexpr Index kPatience = 50;
  if (unsettled().empty()) return;
  // Half an elimination is worth nothing, so it gets all the time that is left, or none.
  if (local_ && watch_.seconds() + local_->seconds_to_eliminate() < request_.seconds) {
    watch_.finishes(request_.seconds, [&] { local_->eliminate(); });
  }
  set_up_sparse(after(0.2));
  bound_at_root(after(0.2));
  improve_locally(after(0.2), kPatience);
  settle_easy_sizes(after(0.4));
  settle_ends(after(0.2));
  if (!raise_floors()) settle_ends(after(0.8));
  improve_locally(request_.seconds, std::numeric_limits<Index>::max());
}

Findings Search::run() {
  prepare();
  if (sizes_.empty()) return {{}, true, {}};
  if (request_.piece) {
    restore(*request_.piece);
  } else {
    start_locally();
  }
  // Two additions cost less to enumerate than the sparse tree does to set up.
  const Sizes open = unsettled();
  if (!root_ || (open.most > sizes_.least + 2 && SparseTree::suits(problem_, open.least))) {
    set_up_sparse(root_ ? after(kShareForProof) : request_.seconds);
  }
  // Where the bound is weak it is also slow to find, and must not hold up the other trees.
  constexpr double kLeastSeconds = 0.01;
  if (!request_.piece) bound_at_root(std::min(after(0.2), 2 * watch_.seconds() + kLeastSeconds));
  Piece rest;
  if (request_.slice < kInfinity) {
    rest = work_a_slice();
  } else if (request_.piece) {
    settle_outside(request_.piece->branches);
    salvage();
  } else if (request_.seconds == kInfinity) {
    pass(unsettled(), 1, kInfinity);
  } else {
    pass(unsettled(), 1, after(is_far_too_large() ? kShareForLongShot : kShareForProof));
    salvage();
  }
  Findings result = findings();
  result.rest = std::move(rest);
  return result;
}

Findings Search::findings() const {
  Findings result{{}, unsettled().empty(), {}};
  const double unit = problem_.response_length * problem_.response_length;
  const auto add = [&](const Model& model, double floor) {
    const bool proven = floor >= model.rss * (1 - kTie);
    const double bound = proven ? model.rss : std::max(floor, 0.0);
    result.models.push_back({model.terms, model.size, model.rss * unit, proven, bound * unit});
  };
  if (!board_.has_criterion()) {
    for (Index size = sizes_.least; size <= sizes_.most; ++size) {
      for (const Model& model : board_.of_size(size)) {
        add(model, settled(size) ? kInfinity : floors_[size]);
      }
    }
    return result;
  }
  double least_score = kInfinity;
  for (Index size = sizes_.least; size <= sizes_.most; ++size) {
    if (!settled(size)) least_score = std::min(least_score, board_.score(size, floors_[size]));
  }
  for (const Model& model : board_.overall()) add(model, board_.rss_for(model.size, least_score));
  return result;
}

}  // namespace

Findings search(const Problem& problem, const Request& request, Runner& runner) {
  return Search(problem, request, runner).run();
}

}  // namespace hatmatrix::subsets
