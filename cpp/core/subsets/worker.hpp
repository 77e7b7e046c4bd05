// One pass over the tree of models, and how threads share it. Each explores its own branch depth
// first; when one runs dry, a busy one splits off the largest branch that it has not begun.
#pragma once

#include <condition_variable>
#include <optional>

#include "core/subsets/basis.hpp"
#include "core/subsets/leaderboard.hpp"
#include "core/subsets/watch.hpp"

namespace hatmatrix::subsets {

// The sizes from `least` to `most`.
struct Sizes {
  Index least = 0;
  Index most = -1;

  bool empty() const { return least > most; }
};

// The models that hold all the fixed terms and any of the free ones.
struct Branch {
  Terms fixed;
  Terms free;
  Sizes sizes;
  bool hard = false;  // split from a branch that the column tree has already failed to finish
  // Where the crown's relaxation stood, if anywhere: a for each free term, and then s.
  std::vector<double> multipliers{};
};

class Worker;

class Pass {
 public:
  // Looks only for models whose RSS is at most the ceiling for their size.
  Pass(const Problem& of_problem, Leaderboard& for_board, Watch& by_watch,
       std::vector<double> with_ceilings)
      : problem(of_problem),
        board(for_board),
        watch(by_watch),
        ceilings(std::move(with_ceilings)) {}

  // Both throw Stopped at the watch's deadline.
  void together(int threads, const std::function<void(Worker&)>& work);
  // Returns the branches that had not been begun when the watch reached `hand_back_at`.
  std::vector<Branch> share(std::vector<Branch> branches, int threads,
                            const std::function<void(Worker&, const Branch&)>& explore);

  bool handing_back() const { return hand_back_at < kInfinity && watch.seconds() >= hand_back_at; }
  bool hungry() const { return hunger_.load(std::memory_order_relaxed) > 0 || handing_back(); }
  void give(Branch branch);

  const Problem& problem;
  Leaderboard& board;
  Watch& watch;
  const std::vector<double> ceilings;
  double hand_back_at = kInfinity;

 private:
  std::optional<Branch> take(int worker);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Branch> waiting_;
  Index unfinished_ = 0;
  bool begun_ = false;
  std::atomic<int> hunger_ = 0;  // idle threads less waiting branches
};

class Worker {
 public:
  Worker(Pass& pass, int number);

  int number() const { return number_; }
  Pass& pass() const { return pass_; }
  const Problem& problem() const { return pass_.problem; }

  // A branch whose RSS exceeds this holds nothing of that size that is wanted.
  double limit(Index size) const { return limits_[size]; }
  long version() const { return version_; }
  // Shrinks `sizes` from both ends to those at which an RSS of `rss` is wanted.
  Sizes open(Sizes sizes, double rss) const;

  // Fits a model afresh, and offers it to the board.
  void submit(Terms terms);
  // The same for one that has been fitted.
  void offer(Model model) {
    pass_.board.offer(std::move(model));
    read_board();
  }

  // Counts work. Now and then it reads the clock and the board, and feeds idle threads.
  void spend(Index work) {
    if (pace_.spend(work)) [[unlikely]]
      attend();
  }

  Branch in_hand;  // the last that it took from the pass

  // While one lives, `split` may be asked to give up work that its owner would have done later.
  class Donor {
   public:
    Donor(Worker& worker, std::function<std::optional<Branch>()> split) : worker_(worker) {
      worker_.donors_.push_back(std::move(split));
    }
    ~Donor() { worker_.donors_.pop_back(); }
    Donor(const Donor&) = delete;
    Donor& operator=(const Donor&) = delete;

   private:
    Worker& worker_;
  };

 private:
  void read_board();
  void attend();

  Pass& pass_;
  int number_;
  Pace pace_;
  Basis basis_;
  std::vector<double> limits_;
  long version_ = -1;
  std::vector<std::function<std::optional<Branch>()>> donors_;  // from the root down
};

}  // namespace hatmatrix::subsets
