#include "core/subsets/local_search.hpp"

namespace hatmatrix::subsets {
namespace {

// Beyond this many models of a size, the tree finds them sooner.
constexpr Index kMostPlaces = 1000;
// Predictions this close are taken as tied.
constexpr double kClose = 1e-9;
constexpr double kTiny = 1e-15;

// A model's fingerprint is the sum of its terms'.
std::uint64_t fingerprint(int term) {
  std::uint64_t bits = (static_cast<std::uint64_t>(term) + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93U;
  return bits ^ (bits >> 29);
}

std::uint64_t fingerprint(const Terms& terms) {
  std::uint64_t sum = 0;
  for (const int term : terms) sum += fingerprint(term);
  return sum;
}

}  // namespace

LocalSearch::LocalSearch(const Problem& problem, Leaderboard& board, Watch& watch)
    : problem_(problem),
      board_(board),
      pace_(watch, 0),
      tableau_(problem, pace_),
      places_(std::min(board.n_best(), kMostPlaces)),
      proposals_(board.max_size() + 1),
      bars_(board.max_size() + 1, kInfinity) {}

Index LocalSearch::largest_size() const {
  constexpr Index kBeyondBest = 12;
  if (std::ssize(board_.overall()) < board_.n_best()) return board_.max_size();
  return std::min(board_.max_size(), 3 * board_.overall().begin()->size / 2 + kBeyondBest);
}

bool LocalSearch::can_add(int term, int dropped) const {
  if (std::ssize(tableau_.terms()) - (dropped >= 0 ? 1 : 0) >= problem_.max_terms) return false;
  return !tableau_.holds(term) && std::ranges::all_of(problem_.terms[term].needs, [&](int margin) {
    return margin != dropped && tableau_.holds(margin);
  });
}

bool LocalSearch::can_drop(int term) const {
  return !problem_.terms[term].included &&
         std::ranges::none_of(problem_.terms[term].needed_by,
                              [&](int other) { return tableau_.holds(other); });
}

Terms LocalSearch::neighbour(int drop, int add) const {
  Terms terms;
  terms.reserve(tableau_.terms().size() + 1);
  std::ranges::remove_copy(tableau_.terms(), std::back_inserter(terms), drop);
  if (add >= 0) terms.insert(std::ranges::lower_bound(terms, add), add);
  return terms;
}

void LocalSearch::move_to(const Terms& terms) {
  Terms leaving;
  std::ranges::set_difference(tableau_.terms(), terms, std::back_inserter(leaving));
  if (2 * leaving.size() > tableau_.terms().size()) {
    tableau_.clear();
  } else {
    for (const int term : leaving) tableau_.drop(term);
  }
  for (const int term : terms) {
    if (!tableau_.holds(term)) tableau_.add(term);
  }
  tableau_.refresh();
}

// Offers the present model to the board, and proposes it so that its neighbours get a look.
void LocalSearch::record() {
  Basis& basis = tableau_.basis();
  const Index size = tableau_.size();
  const double rss = basis.rss();
  if (size > board_.max_size() || rss > bars_[size] * (1 + kClose)) return;
  if (std::ssize(tableau_.terms()) > problem_.max_terms) return;
  if (basis.has_idle_term(tableau_.terms(), pace_)) return;
  board_.offer({tableau_.terms(), size, rss});
  const Ranking& kept = board_.of_size(size);
  if (std::ssize(kept) >= places_) bars_[size] = kept.rbegin()->rss;
  if (rss <= bars_[size] * (1 + kClose)) propose(-1, -1, size, rss);
}

void LocalSearch::propose(int drop, int add, Index size, double rss) {
  Model model{neighbour(drop, add), size, rss, rounded(rss)};
  if (expanded_.contains(fingerprint(model.terms))) return;
  if (rss >= bars_[size] * (1 - kClose) - kTiny) {
    // A tie is worth a visit only if it would win on the order of its terms.
    const Model& last = *board_.of_size(size).rbegin();
    model.score = last.score;
    if (last < model) return;
  }
  Ranking& proposals = proposals_[size];
  proposals.insert(std::move(model));
  // One more than there are places, in case a prediction is wrong.
  if (std::ssize(proposals) > places_ + 1) proposals.erase(std::prev(proposals.end()));
}

void LocalSearch::propose_neighbours() {
  const Index most = largest_size();
  const auto bar = [&](Index size) {
    const Ranking& proposals = proposals_[size];
    const bool full = std::ssize(proposals) > places_;
    return (full ? std::min(bars_[size], proposals.rbegin()->rss) : bars_[size]);
  };
  const auto look_around = [&](int dropped) {
    const Tableau::Outlook& outlook = tableau_.outlook(dropped, true);
    if (outlook.size > most) return;
    if (dropped >= 0 && outlook.rss <= bar(outlook.size) * (1 + kClose) + kTiny) {
      propose(dropped, -1, outlook.size, outlook.rss);
    }
    Index ties = 0;
    Index barred_size = -1;
    double to_reach = 0;
    for (int term = 0; term < std::ssize(problem_.terms); ++term) {
      const Index size = outlook.size_with[term];
      const double rss = outlook.rss_with[term];
      if (size > most) continue;
      if (size != barred_size) to_reach = bar(barred_size = size);
      if (!(rss < to_reach * (1 + kClose) + kTiny) || !can_add(term, dropped)) continue;
      if (rss >= to_reach * (1 - kClose) - kTiny && ++ties > places_) continue;
      propose(dropped, term, size, rss);
      barred_size = -1;
    }
  };
  look_around(-1);
  for (const int term : tableau_.terms()) {
    if (can_drop(term)) look_around(term);
  }
}

// Adds the term that gains most for each column, and says whether there was one.
bool LocalSearch::grow(Index most) {
  const Tableau::Outlook& outlook = tableau_.outlook(-1, true);
  int best = -1;
  double best_gain = -kInfinity;
  for (int term = 0; term < std::ssize(problem_.terms); ++term) {
    const auto width = static_cast<double>(outlook.size_with[term] - outlook.size);
    const double gain = (outlook.rss - outlook.rss_with[term]) / width;
    if (gain > best_gain + kTie * outlook.rss && outlook.size_with[term] <= most &&
        can_add(term, -1)) {
      best = term;
      best_gain = gain;
    }
  }
  if (best >= 0) {
    tableau_.add(best);
    return true;
  }
  // What the cross-products cannot tell from nothing may still be something.
  const Index size = outlook.size;
  const Index rank = tableau_.basis().size();
  for (int term = 0; term < std::ssize(problem_.terms) && size < most; ++term) {
    if (outlook.rss_with[term] < kInfinity || !can_add(term, -1)) continue;
    tableau_.add(term);
    if (tableau_.basis().size() > rank) return true;
    tableau_.drop(term);
  }
  return false;
}

LocalSearch::Step LocalSearch::best_step(bool swaps) {
  Step best;
  const Index size = tableau_.size();
  for (const int dropped : tableau_.terms()) {
    if (!can_drop(dropped)) continue;
    const Tableau::Outlook& outlook = tableau_.outlook(dropped, swaps);
    if (!swaps) {
      // Among ties, the later term goes.
      if (outlook.rss <= best.rss * (1 + kTie) + kTiny) best = {dropped, -1, outlook.rss};
      continue;
    }
    for (int term = 0; term < std::ssize(problem_.terms); ++term) {
      if (outlook.rss_with[term] < best.rss && outlook.size_with[term] <= size &&
          can_add(term, dropped)) {
        best = {dropped, term, outlook.rss_with[term]};
      }
    }
  }
  return best;
}

void LocalSearch::sweep() {
  move_to(problem_.included);
  record();
  while (grow(largest_size())) record();
  if (tableau_.basis().size() == problem_.rows || largest_size() < board_.max_size()) return;
  if (2 * tableau_.terms().size() < problem_.terms.size()) return;
  for (Step step = best_step(false); step.drop >= 0; step = best_step(false)) {
    tableau_.drop(step.drop);
    tableau_.refresh();
    record();
  }
}

void LocalSearch::descend() {
  // Always the smallest size that has a proposal: the moves stay short, and small models matter
  // most if time runs out.
  for (Index size = 0; size <= largest_size();) {
    if (proposals_[size].empty()) {
      ++size;
      continue;
    }
    const Model model = std::move(proposals_[size].extract(proposals_[size].begin()).value());
    if (model.rss > bars_[size] * (1 + kClose) + kTiny) continue;
    if (!expanded_.insert(fingerprint(model.terms)).second) continue;
    move_to(model.terms);
    record();
    propose_neighbours();
    size = 0;
  }
}

void LocalSearch::perturb(Index size) {
  if (board_.of_size(size).empty()) return;
  move_to(board_.of_size(size).begin()->terms);
  const auto pick = [&](Index count) { return static_cast<Index>(random_() % count); };
  const Index kicks = 2 + pick(std::clamp<Index>(std::ssize(tableau_.terms()) / 2, 1, 10));
  for (Index kick = 0; kick < kicks && !tableau_.terms().empty(); ++kick) {
    const int term = tableau_.terms()[pick(std::ssize(tableau_.terms()))];
    if (can_drop(term)) tableau_.drop(term);
  }
  for (Index kick = 0; kick < kicks && tableau_.size() < size; ++kick) {
    const auto term = static_cast<int>(pick(std::ssize(problem_.terms)));
    if (can_add(term, -1)) tableau_.add(term);
  }
  while (grow(size)) record();
  // The RSS must really fall at each swap, or wrong predictions could go round in circles.
  for (double before = kInfinity; tableau_.basis().rss() < before;) {
    before = tableau_.basis().rss();
    const Step step = best_step(true);
    if (!(step.rss < before * (1 - kClose))) break;
    move_to(neighbour(step.drop, step.add));
    record();
  }
  propose_neighbours();
  descend();
}

}  // namespace hatmatrix::subsets
