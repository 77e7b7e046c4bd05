#include "core/subsets/standing.hpp"

namespace hatmatrix::subsets {
namespace {

// The search sees a response of unit length.
Criterion rescaled(Criterion criterion, const Problem& problem) {
  if (criterion.logarithmic) return criterion;
  const double length = problem.response_length;
  for (double& penalty : criterion.penalty) penalty = penalty / length / length;
  return criterion;
}

}  // namespace

Standing::Standing(const Problem& of_problem, const Request& for_request, Runner& runner)
    : problem(of_problem),
      request(for_request),
      watch(runner, [this] { report(); }),
      board(request.max_size, request.n_best, rescaled(request.criterion, problem),
            problem.perfect()),
      floors(request.max_size + 1, 0) {}

Sizes Standing::unsettled() const {
  Sizes sizes = all_sizes;
  while (!sizes.empty() && settled(sizes.most)) --sizes.most;
  while (!sizes.empty() && settled(sizes.least)) ++sizes.least;
  return sizes;
}

Branch Standing::whole(Sizes sizes) const {
  Branch branch{{}, {}, sizes};
  for (int t = 0; t < std::ssize(problem.terms); ++t) {
    (problem.terms[t].included ? branch.fixed : branch.free).push_back(t);
  }
  return branch;
}

void Standing::settle_outside(const std::vector<Branch>& branches) {
  for (Index size = all_sizes.least; size <= all_sizes.most; ++size) {
    const auto has_size = [&](const Branch& branch) {
      return branch.sizes.least <= size && size <= branch.sizes.most;
    };
    if (std::ranges::none_of(branches, has_size)) floors[size] = kInfinity;
  }
}

double Standing::after(double share) const {
  const double now = watch.seconds();
  return now + share * std::max(request.seconds - now, 0.0);
}

void Standing::report() const {
  if (!request.progress) return;
  Index done = 0;
  for (Index size = all_sizes.least; size <= all_sizes.most; ++size) done += settled(size) ? 1 : 0;
  request.progress(watch.seconds(), done, all_sizes.most - all_sizes.least + 1);
}

bool Standing::alone(double deadline, const std::function<void(Worker&)>& stage) {
  return watch.finishes(deadline, [&] {
    Pass pass = full_pass();
    Worker worker(pass, 0);
    stage(worker);
  });
}

void Standing::restore(const Piece& piece) {
  for (const Model& model : piece.sealed) board.offer(model);
  board.seal();
  for (const Model& model : piece.found) board.offer(model);
}

std::vector<Model> Standing::models() const {
  std::vector<Model> models;
  for (Index size = 0; size <= board.max_size(); ++size) {
    models.insert(models.end(), board.of_size(size).begin(), board.of_size(size).end());
  }
  return models;
}

Piece Standing::work_a_slice(const Share& share) {
  Piece piece = request.piece ? *request.piece : Piece{models(), {}, {whole(unsettled())}};
  Pass pass = full_pass();
  // Setting up must stay a small part of the work, however short the slice.
  constexpr double kWorkPerSetUp = 5;
  const double set_up = request.piece ? watch.seconds() : 0;
  pass.hand_back_at = watch.seconds() + std::max(request.slice, kWorkPerSetUp * set_up);
  watch.finishes(request.seconds, [&] { piece.branches = share(pass, piece.branches); });
  settle_outside(piece.branches);
  piece.found = models();
  return piece;
}

Findings Standing::findings() const {
  Findings result{{}, unsettled().empty(), {}};
  const double unit = problem.response_length * problem.response_length;
  const auto add = [&](const Model& model, double floor) {
    const bool proven = floor >= model.rss * (1 - kTie);
    const double bound = proven ? model.rss : std::max(floor, 0.0);
    result.models.push_back({model.terms, model.size, model.rss * unit, proven, bound * unit});
  };
  if (!board.has_criterion()) {
    for (Index size = all_sizes.least; size <= all_sizes.most; ++size) {
      for (const Model& model : board.of_size(size)) {
        add(model, settled(size) ? kInfinity : floors[size]);
      }
    }
    return result;
  }
  double least_score = kInfinity;
  for (Index size = all_sizes.least; size <= all_sizes.most; ++size) {
    if (!settled(size)) least_score = std::min(least_score, board.score(size, floors[size]));
  }
  for (const Model& model : board.overall()) add(model, board.rss_for(model.size, least_score));
  return result;
}

}  // namespace hatmatrix::subsets
