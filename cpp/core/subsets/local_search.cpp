#include "core/subsets/local_search.hpp"

#include <numeric>
#include <ranges>

namespace hatmatrix::subsets {
namespace {

// Beyond this many models of a size, the tree finds them sooner.
constexpr Index kMostPlaces = 1000;
// Predictions this close are taken as tied.
constexpr double kClose = 1e-9;
constexpr double kTiny = 1e-15;
// Backward elimination waits until the search proves slow, on plain terms or more than this.
constexpr Index kSomeTerms = 600;
// With more columns than this for each row, the model with every term is taken to fit perfectly.
constexpr Index kMostExcess = 2;
constexpr Index kHandful = 6;
constexpr Index kManyColumns = 200;
constexpr Index kFewTerms = 32;
constexpr double kWorkOnFewTerms = 4e9;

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
      is_plain_(std::ssize(problem.terms) == problem.columns),
      places_(std::min(board.n_best(), kMostPlaces)),
      proposals_(board.max_size() + 1),
      bars_(board.max_size() + 1, kInfinity) {}

Index LocalSearch::largest_size() const {
  constexpr Index kBeyondBest = 12;
  if (std::ssize(board_.overall()) < board_.n_best()) return board_.max_size();
  return std::min(board_.max_size(), 3 * board_.overall().begin()->size / 2 + kBeyondBest);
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
  if (tableau_.is_torn() || 2 * leaving.size() > tableau_.terms().size()) {
    tableau_.clear();
  } else {
    for (const int term : leaving) tableau_.drop(term);
  }
  Terms entering;
  std::ranges::set_difference(terms, tableau_.terms(), std::back_inserter(entering));
  tableau_.add(entering);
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
      if (!(rss < to_reach * (1 + kClose) + kTiny) || !tableau_.can_add(term, dropped)) continue;
      if (rss >= to_reach * (1 - kClose) - kTiny && ++ties > places_) continue;
      propose(dropped, term, size, rss);
      barred_size = -1;
    }
  };
  look_around(-1);
  for (const int term : tableau_.terms()) {
    if (tableau_.can_drop(term)) look_around(term);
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
        tableau_.can_add(term, -1)) {
      best = term;
      best_gain = gain;
    }
  }
  if (best >= 0) {
    tableau_.add({best});
    return true;
  }
  // What the cross-products cannot tell from nothing may still be something.
  const Index size = outlook.size;
  const Index rank = tableau_.basis().size();
  for (int term = 0; term < std::ssize(problem_.terms) && size < most; ++term) {
    if (outlook.rss_with[term] < kInfinity || !tableau_.can_add(term, -1)) continue;
    tableau_.add({term});
    if (tableau_.basis().size() > rank) return true;
    tableau_.drop(term);
  }
  return false;
}

// Drops the term that loses least for each column, and says whether there was one.
bool LocalSearch::shrink() {
  const Index size = tableau_.size();
  const double rss = tableau_.basis().rss();
  int best = -1;
  double least_loss = kInfinity;
  for (const int term : tableau_.terms()) {
    if (!tableau_.can_drop(term)) continue;
    const Tableau::Outlook& outlook = tableau_.outlook(term, false);
    const auto width = static_cast<double>(std::max<Index>(size - outlook.size, 1));
    const double loss = (outlook.rss - rss) / width;
    // Among ties, the later term goes.
    if (loss <= least_loss + kTie * outlook.rss + kTiny) {
      best = term;
      least_loss = loss;
    }
  }
  if (best < 0) return false;
  tableau_.drop(best);
  tableau_.refresh();
  return true;
}

double LocalSearch::score(Index size, double rss) const {
  return size > board_.max_size() ? kInfinity : board_.score(size, rss);
}

// Takes the step that stepwise selection by the criterion would, and says whether there was one.
bool LocalSearch::improve(bool adds, bool drops) {
  if (!board_.has_criterion()) return false;
  const Index size = tableau_.size();
  double before = score(size, tableau_.basis().rss());
  Step best;
  double least = before;
  const auto consider = [&](Step step, double after) {
    if (!(after < least - kTie * std::abs(after))) return;
    best = step;
    least = after;
  };
  if (adds) {
    const Tableau::Outlook& outlook = tableau_.outlook(-1, true);
    for (int term = 0; term < std::ssize(problem_.terms); ++term) {
      if (!tableau_.can_add(term, -1)) continue;
      consider({-1, term}, score(outlook.size_with[term], outlook.rss_with[term]));
    }
  }
  for (const int term : tableau_.terms() | std::views::reverse) {
    if (!drops || !tableau_.can_drop(term)) continue;
    const Tableau::Outlook& outlook = tableau_.outlook(term, false);
    // A term that adds nothing leaves at once.
    if (outlook.size == size) {
      best = {term, -1};
      before = kInfinity;
      break;
    }
    consider({term, -1}, score(outlook.size, outlook.rss));
  }
  if (best.drop < 0 && best.add < 0) return false;
  move_to(neighbour(best.drop, best.add));
  record();
  // The score must really fall, or wrong predictions could go round in circles.
  return score(tableau_.size(), tableau_.basis().rss()) < before;
}

LocalSearch::Step LocalSearch::best_swap() {
  Step best;
  const Index size = tableau_.size();
  for (const int dropped : tableau_.terms()) {
    if (!tableau_.can_drop(dropped)) continue;
    const Tableau::Outlook& outlook = tableau_.outlook(dropped, true);
    for (int term = 0; term < std::ssize(problem_.terms); ++term) {
      if (outlook.rss_with[term] < best.rss && outlook.size_with[term] <= size &&
          tableau_.can_add(term, dropped)) {
        best = {dropped, term, outlook.rss_with[term]};
      }
    }
  }
  return best;
}

void LocalSearch::go_backward() {
  do {
    record();
    while (improve(false, true)) continue;
  } while (shrink());
}

void LocalSearch::eliminate() {
  if (has_gone_backward_ || !board_.has_criterion()) return;
  has_gone_backward_ = true;
  if (problem_.columns > kMostExcess * problem_.rows) return;
  Terms all(problem_.terms.size());
  std::iota(all.begin(), all.end(), 0);
  move_to(all);
  if (tableau_.basis().rss() > 0) go_backward();
}

void LocalSearch::sweep() {
  // The tree fits every model of a handful of very wide terms sooner, and on all threads.
  if (std::ssize(problem_.terms) <= kHandful && problem_.columns > kManyColumns) return;
  move_to(problem_.included);
  record();
  while (improve(true, false)) continue;
  if (!is_plain_) {
    while (improve(true, true)) continue;
  }
  while (grow(largest_size())) record();
  const Index terms = std::ssize(problem_.terms);
  if (board_.has_criterion() && !is_plain_ && terms <= kSomeTerms) return eliminate();
  if (tableau_.basis().size() == problem_.rows || largest_size() < board_.max_size()) return;
  if (2 * std::ssize(tableau_.terms()) < terms) return;
  go_backward();
}

void LocalSearch::descend() {
  // A visit takes about as long as a factorisation when the terms are few.
  const bool hurried =
      !std::exchange(has_descended_, true) && std::ssize(problem_.terms) <= kFewTerms;
  const double most_visits =
      hurried ? kWorkOnFewTerms / std::pow(problem_.columns + 1, 3) : kInfinity;
  // Always the smallest size that has a proposal: the moves stay short, and small models matter
  // most if time runs out.
  Index visits = 0;
  for (Index size = 0; size <= largest_size() && static_cast<double>(visits + 1) <= most_visits;) {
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
    // By now it would have taken less time than the visits have.
    if (++visits == 2 * problem_.columns) eliminate();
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
    if (tableau_.can_drop(term)) tableau_.drop(term);
  }
  for (Index kick = 0; kick < kicks && tableau_.size() < size; ++kick) {
    const auto term = static_cast<int>(pick(std::ssize(problem_.terms)));
    if (tableau_.can_add(term, -1)) tableau_.add({term});
  }
  while (grow(size)) record();
  // The RSS must really fall at each swap, or wrong predictions could go round in circles.
  for (double before = kInfinity; tableau_.basis().rss() < before;) {
    before = tableau_.basis().rss();
    const Step step = best_swap();
    if (!(step.rss < before * (1 - kClose))) break;
    move_to(neighbour(step.drop, step.add));
    record();
  }
  propose_neighbours();
  descend();
}

}  // namespace hatmatrix::subsets
