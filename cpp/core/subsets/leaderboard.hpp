// The best models so far, shared by all threads, and the RSS that a new one has to reach.
//
// The answer must not depend on the order in which threads find models, and a design with millions
// of tied models must not have them all visited. So the local search, which is serial, fills the
// board first, and then the board is sealed: from there on a model must beat the sealed entry by
// more than a tie. Among those that do, the order below is total.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "core/subsets/problem.hpp"

namespace hatmatrix::subsets {

// Sums of squares this close, relatively, are tied.
inline constexpr double kTie = 1e-10;

struct Model {
  Terms terms;  // ascending
  Index size = 0;
  double rss = 0;
  double score = 0;  // what it is ranked by: set by the board

  // By score, then the smaller model, then the earlier terms.
  bool operator<(const Model& other) const;
};
using Ranking = std::set<Model>;

// An RSS cut to eleven digits, so that rounding errors rarely decide between equal models.
double rounded(double rss);

// Ranks models of all sizes together by log(RSS) + penalty[size], or by RSS + penalty[size].
struct Criterion {
  std::vector<double> penalty;  // empty for no criterion
  bool logarithmic = true;
};

class Leaderboard {
 public:
  Leaderboard(Index max_size, Index n_best, Criterion criterion, double perfect);

  Index max_size() const { return std::ssize(by_size_) - 1; }
  Index n_best() const { return n_best_; }
  bool has_criterion() const { return !criterion_.penalty.empty(); }

  void offer(Model model);
  void seal();

  // No model of this size with a larger RSS can enter. Negative if none can.
  double threshold(Index size) const { return thresholds_[size].load(std::memory_order_relaxed); }
  // Changes whenever a threshold does.
  long version() const { return version_.load(std::memory_order_acquire); }

  // These are for when no other thread is at work.
  const Ranking& of_size(Index size) const { return by_size_[size]; }
  const Ranking& overall() const { return overall_; }
  double score(Index size, double rss) const;
  double rss_for(Index size, double score) const;

 private:
  double rss_to_beat(Index size) const;
  void publish(Index size);

  Index n_best_;
  Criterion criterion_;
  double perfect_;
  std::vector<Ranking> by_size_;
  Ranking overall_;
  std::set<Terms> entered_;    // a model may come again, with its RSS rounded differently
  std::vector<double> gates_;  // empty until sealed
  std::vector<std::atomic<double>> thresholds_;
  std::atomic<long> version_ = 0;
  std::mutex mutex_;
};

}  // namespace hatmatrix::subsets
