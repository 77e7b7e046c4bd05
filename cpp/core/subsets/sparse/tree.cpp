#include "core/subsets/sparse/tree.hpp"

#include "core/subsets/sparse/growth.hpp"
#include "core/subsets/sparse/relaxation.hpp"

namespace hatmatrix::subsets {
namespace {

using sparse::Active;
using sparse::Growth;
using sparse::Relaxation;

// The other trees cost little below this many terms, and their bounds are as good at sizes above
// this share of them.
constexpr Index kFewestTerms = 160;
constexpr Index kTermsPerSize = 4;

class Explorer {
 public:
  Explorer(const sparse::Gram& gram, const Doubles& d, const Branch& branch, Worker& worker)
      : worker_(worker), size_(branch.sizes.most), model_(gram, branch, worker) {
    if (!d.empty()) relaxation_.emplace(gram, d, model_.path(), model_.open(), worker);
  }

  void explore(Active active);

 private:
  double fall() const { return model_.path().rss() - worker_.limit(size_); }
  void try_last_columns();
  int choose(Active& active, Index room);

  Worker& worker_;
  Index size_;
  Growth model_;
  std::optional<Relaxation> relaxation_;
};

void Explorer::try_last_columns() {
  const sparse::Path& path = model_.path();
  const Doubles& open = model_.open();
  double needed = fall();
  for (Index first = 0; first < std::ssize(open); first += kWidth) {
    const Vec z = simd::load(path.z() + first);
    const simd::Mask short_of_it =
        z * z < std::max(needed, 0.0) * simd::load(path.diagonal() + first);
    const simd::Mask promising = ~short_of_it & (simd::load(&open[first]) != 0);
    if (!simd::any(promising)) continue;
    for (Index lane = 0; lane < kWidth; ++lane) {
      if (promising[lane] == 0) continue;
      for (const int term : model_.terms_of(first + lane)) {
        Terms terms = model_.with_needs(term);
        if (model_.size_of(terms) != 1) continue;
        terms.insert(terms.end(), model_.terms().begin(), model_.terms().end());
        worker_.submit(std::move(terms));
      }
    }
    if (worker_.limit(size_) < 0) return;
    needed = fall();
  }
  worker_.spend(4 * std::ssize(open));
}

// The column to branch on, or -1 if the node holds nothing that is wanted.
int Explorer::choose(Active& active, Index room) {
  if (relaxation_ && fall() > 0) {
    if (relaxation_->rules_out(active, room, fall())) return -1;
    if (const int column = relaxation_->mainstay(active); column >= 0) return column;
  }
  worker_.spend(10 * std::ssize(model_.open()));
  return model_.best_column();
}

// Leaves terms closed, for the caller to open again.
void Explorer::explore(Active active) {
  const Index room = size_ - model_.size();
  if (room == 0 && !(fall() > 0)) worker_.submit(model_.terms());
  if (std::ssize(model_.terms()) >= worker_.problem().max_terms) return;
  while (room > 0 && room <= model_.open_size() && worker_.limit(size_) >= 0) {
    if (model_.columns_for(room) == 1) return try_last_columns();
    const int column = choose(active, model_.columns_for(room));
    if (column < 0) return;
    const int term = model_.terms_of(column).front();
    if (const Terms joining = model_.with_needs(term); model_.size_of(joining) <= room) {
      const Growth::Mark mark = model_.mark();
      bool given = false;
      const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
        if (std::exchange(given, true)) return std::nullopt;
        return model_.branch_without(term, mark, {size_, size_});
      });
      model_.add(joining);
      explore(model_.columns_for(size_ - model_.size()) > 1 ? active : Active());
      model_.return_to(mark);
      if (given) return;
    }
    model_.drop(term);
  }
}

// Adds the term of the best column that leaves the size at most `most`, if there is one.
bool grow(Growth& model, Index most) {
  for (int column = model.best_column(); column >= 0 && model.size() < most;
       column = model.best_column()) {
    const int term = model.terms_of(column).front();
    if (const Terms joining = model.with_needs(term);
        model.size() + model.size_of(joining) <= most) {
      model.add(joining);
      return true;
    }
    model.drop(term);
  }
  return false;
}

}  // namespace

bool SparseTree::may_bound(const Problem& problem) {
  Index real_columns = 0;
  for (Index j = 0; j < problem.columns; ++j) real_columns += problem.is_noise(j) ? 0 : 1;
  return !problem.ridge.empty() || (0 < real_columns && real_columns <= problem.rows);
}

bool SparseTree::suits(const Problem& problem, Index size) {
  if (!problem.ridge.empty()) return true;
  const Index terms = std::ssize(problem.terms);
  // A term's columns are bounded one by one, which says little if it has many.
  const Index most_columns = problem.count_terms ? terms : 3 * terms;
  return terms >= kFewestTerms && size * kTermsPerSize <= terms && problem.columns <= most_columns;
}

Sizes SparseTree::sizes_under_ridge(const Problem& problem) {
  Sizes sizes{0, 0};
  for (const Term& term : problem.terms) {
    sizes.least += term.included ? sparse::size_of(problem, term) : 0;
    sizes.most += sparse::size_of(problem, term);
  }
  return sizes;
}

SparseTree::SparseTree(Index largest_size, Worker& worker)
    : problem_(worker.problem()), gram_(problem_, worker.pass().watch) {
  const Index largest = std::min(largest_size, problem_.columns / kTermsPerSize);
  diagonals_ = sparse::find_diagonals(gram_, largest, worker);
}

bool SparseTree::takes(Index size) const {
  return !problem_.ridge.empty() || (!diagonals_.plain.empty() && suits(problem_, size));
}

Sizes SparseTree::explore(const Branch& branch, Worker& worker) const {
  Sizes rest = branch.sizes;
  const Worker::Donor donor(worker, [&]() -> std::optional<Branch> {
    if (rest.empty()) return std::nullopt;
    return Branch{branch.fixed, branch.free, std::exchange(rest, {})};
  });
  while (!rest.empty() && takes(rest.least)) {
    const Index size = rest.least++;
    if (worker.limit(size) < 0) continue;
    const Branch of_size{branch.fixed, branch.free, {size, size}};
    Explorer(gram_, diagonals_.for_size(size), of_size, worker).explore({});
  }
  return rest;
}

// Any u bounds every size, and is nearly the best for sizes near its own; so a few will do.
void SparseTree::raise_floors(const Branch& root, std::vector<double>& floors,
                              Worker& worker) const {
  constexpr Index kMostRoom = 64;
  if (diagonals_.plain.empty()) return;
  const Growth model(gram_, root, worker);
  const Leaderboard& board = worker.pass().board;
  const Index most = root.sizes.most - model.size();
  const Doubles* in_use = nullptr;
  Active active;
  for (Index room = 1; room <= std::min(most, kMostRoom); ++room) {
    if (floors[model.size() + room] >= board.threshold(model.size() + room)) continue;
    const Doubles& d = diagonals_.for_size(model.size() + room);
    if (std::exchange(in_use, &d) != &d) active = {};
    Relaxation relaxation(gram_, d, model.path(), model.open(), worker);
    const std::vector<double> gains =
        relaxation.most_gains(active, model.columns_for(room), model.columns_for(most));
    for (Index more = 1; more <= most; ++more) {
      double& floor = floors[model.size() + more];
      floor =
          std::max(floor, (model.path().rss() - gains[model.columns_for(more)]) * (1 - kTie / 4));
    }
    // The largest size is the one that is most often asked about.
    if (room < most) room = std::min(room + room / 4, most - 1);
  }
}

void SparseTree::find_models(const Branch& root, Worker& worker) const {
  // A path keeps three lines for each column, and swaps cost the cube of the size.
  constexpr Index kMostSwapped = 24;
  const Index most = std::min(root.sizes.most, std::max<Index>(problem_.rows / 4, kMostSwapped));
  Growth model(gram_, root, worker);
  const Growth::Mark start = model.mark();
  const Leaderboard& board = worker.pass().board;
  std::vector<Terms> found;
  while (grow(model, most)) {
    worker.submit(model.terms());
    if (model.size() - start.size <= kMostSwapped) found.push_back(model.terms());
    const bool ranked = std::ssize(board.overall()) == board.n_best();
    if (ranked && model.size() > 2 * board.overall().begin()->size + kMostSwapped / 2) break;
  }

  for (Terms& terms : found) {
    model.return_to(start);
    model.add(Terms(terms.begin() + start.terms, terms.end()));
    const Index size = model.size();
    double rss = model.path().rss();
    for (Index out = start.terms; out < std::ssize(terms); ++out) {
      const Terms& needed_by = problem_.terms[terms[out]].needed_by;
      if (std::ranges::find_first_of(terms, needed_by) != terms.end()) continue;
      Terms others(terms.begin() + start.terms, terms.end());
      std::erase(others, terms[out]);
      model.return_to(start);
      model.add(others);
      if (!grow(model, size) || model.size() < size || !(model.path().rss() < rss - kTie)) continue;
      terms = model.terms();
      rss = model.path().rss();
      worker.submit(terms);
      out = start.terms - 1;
    }
  }
}

}  // namespace hatmatrix::subsets
