// The order of work. A search is a local search and then one pass over the tree. Under a time limit
// that pass gets most of the time, so that a limit never slows a proof. If it fails, the rest goes
// on what is then worth having: better models, proofs for the smallest and largest sizes, and
// higher bounds for the others.
#include "core/subsets/search.hpp"

#include <cmath>

#include "core/subsets/enumeration.hpp"
#include "core/subsets/local_search.hpp"
#include "core/subsets/remainder_tree.hpp"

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
  void start_locally();
  void improve_locally(double deadline, Index patience);
  void restore(const Piece& piece);
  std::vector<Model> models() const;
  Branch whole(Sizes sizes) const { return {root_.fixed, terms_of(root_.free), sizes}; }
  std::vector<Branch> share(Pass& pass, std::vector<Branch> branches);
  void settle_outside(const std::vector<Branch>& branches);
  bool pass(Sizes sizes, double reach, double deadline);
  Piece work_a_slice();
  bool is_far_too_large() const;
  void salvage();
  void settle_ends(double deadline);
  bool raise_floors();
  Findings findings() const;

  const Problem& problem_;
  const Request& request_;
  Watch watch_;
  Leaderboard board_;
  Remainder root_;
  Sizes sizes_;
  // Every model that the board would take has at least this RSS, by size.
  std::vector<double> floors_;
  std::optional<LocalSearch> local_;
};

Search::Search(const Problem& problem, const Request& request, Runner& runner)
    : problem_(problem),
      request_(request),
      watch_(runner, [this] { report(); }),
      board_(request.max_size, request.n_best, rescaled(request.criterion, problem),
             problem.perfect()),
      root_(problem),
      floors_(request.max_size + 1, 0) {}

Sizes Search::unsettled() const {
  Sizes sizes = sizes_;
  while (!sizes.empty() && settled(sizes.most)) --sizes.most;
  while (!sizes.empty() && settled(sizes.least)) ++sizes.least;
  return sizes;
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
  if (!problem_.included.empty()) {
    Split split;
    for (const Part& part : root_.free) {
      (problem_.terms[part.term].included ? split.settled : split.free).push_back(part);
    }
    root_ = Remainder(root_, split, worker);
  }
  worker.submit(root_.fixed);
  root_.triangulate(worker);
  sizes_ = {root_.size, std::min(request_.max_size, root_.most_size(problem_))};
  std::ranges::fill(floors_, root_.least_rss() * (1 - kTie / 4));
  if (!sizes_.empty()) floors_[sizes_.least] = kInfinity;
}

void Search::start_locally() {
  watch_.finishes(request_.seconds, [&] {
    local_.emplace(problem_, board_, watch_);
    local_->sweep();
  });
  if (local_) watch_.finishes(after(is_far_too_large() ? 0.3 : 1), [&] { local_->descend(); });
  board_.seal();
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

std::vector<Branch> Search::share(Pass& pass, std::vector<Branch> branches) {
  constexpr Index kWorthThreads = 28;  // columns
  const int threads = total_width(root_.free) < kWorthThreads ? 1 : watch_.runner().threads();
  return pass.share(std::move(branches), threads,
                    [&](Worker& worker, const Branch& branch) { explore(root_, branch, worker); });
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
    const double least = root_.least_rss();
    const double threshold = std::min(board_.threshold(size), 1.0);
    ceilings[size] = reach < 1 ? least + reach * (threshold - least) : kInfinity;
  }
  const auto record = [&](Index size) { floors_[size] = std::max(floors_[size], ceilings[size]); };
  Pass pass(problem_, board_, watch_, ceilings);
  const Index terms = std::ssize(root_.free);
  Runner& runner = watch_.runner();
  return watch_.finishes(deadline, [&] {
    watch_.check(0);
    // One enumeration cannot be split into branches, so the threads share these by columns.
    if (all_plain(problem_, root_.free)) {
      Worker worker(pass, 0);
      for (; !sizes.empty() && sizes.least - root_.size <= few_additions(terms); ++sizes.least) {
        const Index additions = sizes.least - root_.size;
        if (additions > 0) {
          enumerate(root_, additions, worker, runner.threads_for(std::pow(terms, additions)));
        }
        record(sizes.least);
      }
    }
    if (sizes.empty()) return;
    share(pass, {whole(sizes)});
    for (Index size = sizes.least; size <= sizes.most; ++size) record(size);
  });
}

// The work grows quickly towards the middle sizes, so go inwards from each end while time lasts.
void Search::settle_ends(double deadline) {
  const double halfway = (watch_.seconds() + deadline) / 2;
  const bool has_top = root_.rows() == root_.response() && sizes_.most == root_.size + root_.rows();
  for (Sizes open = unsettled(); has_top && !open.empty(); open = unsettled()) {
    // Several sizes to a pass, which has a fixed cost.
    const Index least = std::max(open.least, open.most - root_.rows() / 32);
    if (!pass({least, open.most}, 1, halfway)) break;
  }
  for (Sizes open = unsettled(); !open.empty(); open = unsettled()) {
    if (!pass({open.least, open.least}, 1, deadline)) break;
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
  const bool wide = root_.response() > 2 * root_.rows();
  const bool every_size = !board_.has_criterion() && std::ssize(root_.free) > kManyTerms;
  return (wide || every_size) && open.most - open.least > kManySizes;
}

// Uses all the time that is left, unless every size is proved first.
void Search::salvage() {
  constexpr Index kPatience = 50;
  if (unsettled().empty()) return;
  improve_locally(after(0.2), kPatience);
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
