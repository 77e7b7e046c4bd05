#include "core/subsets/leaderboard.hpp"

#include <bit>
#include <cmath>
#include <tuple>

namespace hatmatrix::subsets {
namespace {

bool enter(Ranking& ranking, const Model& model, Index places) {
  if (std::ssize(ranking) == places && !(model < *ranking.rbegin())) return false;
  ranking.insert(model);
  if (std::ssize(ranking) > places) ranking.erase(std::prev(ranking.end()));
  return true;
}

}  // namespace

bool Model::operator<(const Model& other) const {
  return std::forward_as_tuple(score, size, terms.size(), terms) <
         std::forward_as_tuple(other.score, other.size, other.terms.size(), other.terms);
}

double rounded(double rss) {
  constexpr std::uint64_t kStep = std::uint64_t{1} << 15;
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(rss) + kStep / 2) & ~(kStep - 1));
}

Leaderboard::Leaderboard(Index max_size, Index n_best, Criterion criterion, double perfect)
    : n_best_(n_best),
      criterion_(std::move(criterion)),
      perfect_(perfect),
      by_size_(max_size + 1),
      thresholds_(max_size + 1) {
  for (Index size = 0; size <= max_size; ++size) publish(size);
}

double Leaderboard::score(Index size, double rss) const {
  // Among perfect fits the penalty must still decide.
  rss = std::max(rss, perfect_);
  return (criterion_.logarithmic ? std::log(rss) : rss) + criterion_.penalty[size];
}

double Leaderboard::rss_for(Index size, double score) const {
  score -= criterion_.penalty[size];
  return criterion_.logarithmic ? std::exp(score) : score;
}

void Leaderboard::offer(Model model) {
  const Index size = model.size;
  if (size > max_size()) return;
  const std::scoped_lock lock(mutex_);
  if (!gates_.empty() && model.rss > gates_[size]) return;
  model.score = rounded(model.rss);
  if (entered_.contains(model.terms) || !enter(by_size_[size], model, n_best_)) return;
  entered_.insert(model.terms);
  publish(size);
  if (has_criterion()) {
    model.score = score(size, model.score);
    if (enter(overall_, model, n_best_)) {
      for (Index other = 0; other <= max_size(); ++other) publish(other);
    }
  }
  version_.fetch_add(1, std::memory_order_release);
}

double Leaderboard::rss_to_beat(Index size) const {
  double rss = std::ssize(by_size_[size]) < n_best_ ? kInfinity : by_size_[size].rbegin()->rss;
  if (std::ssize(overall_) == n_best_) rss = std::min(rss, rss_for(size, overall_.rbegin()->score));
  return rss;
}

void Leaderboard::publish(Index size) {
  double threshold = rss_to_beat(size) * (1 + kTie / 4);
  if (!gates_.empty()) threshold = std::min(threshold, gates_[size]);
  thresholds_[size].store(threshold, std::memory_order_relaxed);
}

void Leaderboard::seal() {
  gates_.resize(by_size_.size());
  for (Index size = 0; size <= max_size(); ++size) {
    const double gate = rss_to_beat(size) * (1 - kTie);
    gates_[size] = gate < perfect_ ? -1 : gate;
    publish(size);
  }
  version_.fetch_add(1, std::memory_order_release);
}

}  // namespace hatmatrix::subsets
