// The order of work: good models, and then one pass over the tree. If a time limit cuts that short,
// the rest goes on better models, on the smallest sizes, and on passes with rising ceilings, each
// of which raises the bounds.
#include "core/subsets/likelihood/search.hpp"

#include <numeric>

#include "core/subsets/likelihood/start.hpp"
#include "core/subsets/likelihood/tree.hpp"
#include "core/subsets/standing.hpp"

namespace hatmatrix::subsets::likelihood {
namespace {

class Search : Standing {
 public:
  Search(const Problem& of_problem, Setting& setting, const Request& for_request, Runner& runner)
      : Standing(of_problem, for_request, runner), setting_(setting) {}

  Findings run();

 private:
  void prepare(Worker& worker);
  int threads() const;
  void begin();
  std::vector<Branch> share(Pass& pass, std::vector<Branch> branches);
  bool pass(const std::vector<double>& ceilings, double deadline);
  void salvage();
  void raise_floors();
  void refit(Findings& found, Worker& worker);

  Setting& setting_;
  Coefficients largest_;  // near the fit of every term, or empty
};

// Finds the sizes that exist, and fits the smallest model.
void Search::prepare(Worker& worker) {
  const Branch root = whole({});
  Terms all = root.fixed;
  all.insert(all.end(), root.free.begin(), root.free.end());
  Judge judge(setting_, worker);
  setting_.has_dependence = true;
  const Index rank = std::ssize(judge.columns_of(all));
  setting_.has_dependence = rank < problem.columns;
  all_sizes = {judge.size_of(root.fixed),
               std::min(problem.size_of(std::ssize(all), rank), request.max_size)};
  if (all_sizes.empty()) return;
  judge.submit(root.fixed, {});
  floors[all_sizes.least] = kInfinity;
}

int Search::threads() const {
  constexpr Index kWorthThreads = 12;  // terms
  return std::ssize(problem.terms) < kWorthThreads ? 1 : watch.runner().threads();
}

// Finds good models. That is a large part of a short search, so meanwhile a second thread makes the
// fit with which the tree will open.
void Search::begin() {
  constexpr Index kShortFit = 100'000'000;  // products: nothing can interrupt the wait for it
  const bool fits_all = threads() > 1 && !setting_.has_dependence &&
                        setting_.sample.rows * problem.columns * problem.columns < kShortFit;
  bool has_models = false;
  const auto find_models = [&](Worker& worker) {
    if (!std::exchange(has_models, true)) find_good_models(setting_, request.criterion, worker);
  };
  const auto work = [&](Worker& worker) {
    if (worker.number() == 0) return find_models(worker);
    std::vector<Index> columns(problem.columns);
    std::iota(columns.begin(), columns.end(), 0);
    Fit fit(setting_.sample, worker);
    fit.start(columns, largest_);
    fit.approach(kInfinity, nullptr);
    largest_ = fit.coefficients();
  };
  if (fits_all) watch.finishes(request.seconds, [&] { full_pass().together(2, work); });
  alone(request.seconds, find_models);  // either thread may have taken both turns
}

std::vector<Branch> Search::share(Pass& pass, std::vector<Branch> branches) {
  std::vector<std::optional<Tree>> trees(threads());
  return pass.share(std::move(branches), threads(), [&](Worker& worker, const Branch& branch) {
    std::optional<Tree>& tree = trees[worker.number()];
    if (!tree) tree.emplace(setting_, worker);
    tree->explore(branch);
  });
}

bool Search::pass(const std::vector<double>& ceilings, double deadline) {
  return watch.finishes(deadline, [&] {
    watch.check(0);
    Pass pass(problem, board, watch, ceilings);
    Branch root = whole(unsettled());
    root.multipliers = largest_;
    share(pass, {root});
    std::ranges::transform(floors, ceilings, floors.begin(), std::ranges::max);
  });
}

void Search::salvage() {
  if (unsettled().empty()) return;
  alone(after(0.3), [&](Worker& worker) { fit_neighbours(setting_, worker); });
  // The work grows quickly with the size.
  const double deadline = after(board.has_criterion() ? 0 : 0.6);
  for (Sizes open = unsettled(); !open.empty(); open = unsettled()) {
    std::vector<double> ceilings(floors.size(), -1);
    ceilings[open.least] = kInfinity;
    if (!pass(ceilings, deadline)) return raise_floors();
  }
}

void Search::raise_floors() {
  double least = 0;
  alone(request.seconds, [&](Worker& worker) {
    watch.check(0);
    Terms all(problem.terms.size());
    std::iota(all.begin(), all.end(), 0);
    least = Judge(setting_, worker).deviance(all, {}, kInfinity) * (1 - kTie / 4);
  });
  for (double& floor : floors) floor = std::max(floor, least);
  const auto gap = [&](Index size) {
    return std::min(board.threshold(size), setting_.sample.first_deviance) - least;
  };
  // The share of each gap that is left open. A criterion has one gap for all the sizes.
  double open = 0.7;
  while (!unsettled().empty()) {
    std::vector<double> ceilings(floors.size(), -1);
    const Sizes sizes = unsettled();
    for (Index size = sizes.least; size <= sizes.most; ++size) {
      if (settled(size)) continue;
      const double left = open * gap(board.has_criterion() ? all_sizes.least : size);
      ceilings[size] = open > 0 ? least + gap(size) - left : kInfinity;
    }
    if (!pass(ceilings, request.seconds)) return;
    open = 0.85 * open - 0.01;
  }
}

// From a cold start, so that no digit depends on the path by which a model was found. A search that
// has run out of time does that only for models that came from elsewhere.
void Search::refit(Findings& found, Worker& worker) {
  Judge judge(setting_, worker);
  for (Finding& model : found.models) {
    const auto known = setting_.separated.find(model.terms);
    if (!found.complete && known != setting_.separated.end()) {
      model.separated = known->second;
      continue;
    }
    model.rss = judge.deviance(model.terms, {}, kInfinity);
    model.separated = judge.fit.separated;
    model.rss_bound = model.proven ? model.rss : std::min(model.rss_bound, model.rss);
  }
}

Findings Search::run() {
  alone(kInfinity, [&](Worker& worker) { prepare(worker); });
  if (all_sizes.empty()) return {{}, true, {}};
  if (request.piece) {
    restore(*request.piece);
  } else {
    begin();
    board.seal();
  }
  Piece rest;
  if (request.slice < kInfinity) {
    rest =
        work_a_slice([&](Pass& pass, auto branches) { return share(pass, std::move(branches)); });
  } else {
    if (request.piece) {
      settle_outside(request.piece->branches);
    } else if (!unsettled().empty()) {
      pass(std::vector(floors.size(), kInfinity), after(kShareForProof));
    }
    salvage();
  }
  Findings found = findings();
  found.rest = std::move(rest);
  const bool is_task = request.piece && request.slice < kInfinity;  // its models go unread
  if (!is_task) alone(kInfinity, [&](Worker& worker) { refit(found, worker); });
  return found;
}

}  // namespace

Findings search(Problem problem, const Rows& rows, const Request& request, Runner& runner) {
  Setting setting{Sample(rows)};
  // The board is to take deviances as they are.
  problem.response_length = 1;
  problem.noise[problem.columns] = std::sqrt(setting.sample.rounding);
  return Search(problem, setting, request, runner).run();
}

}  // namespace hatmatrix::subsets::likelihood
