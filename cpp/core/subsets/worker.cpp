#include "core/subsets/worker.hpp"

#include "core/subsets/sparse/ridge_fit.hpp"

namespace hatmatrix::subsets {

void Pass::together(int threads, const std::function<void(Worker&)>& work) {
  std::atomic<bool> stopped = false;
  watch.runner().for_each(threads, threads, [&](Index, int number) {
    try {
      Worker worker(*this, number);
      work(worker);
    } catch (const Stopped&) {
      stopped = true;  // not rethrown here, where it could hide another thread's error
      changed_.notify_all();
    } catch (...) {
      watch.stop();
      changed_.notify_all();
      throw;
    }
  });
  if (stopped) throw Stopped();
}

std::vector<Branch> Pass::share(std::vector<Branch> branches, int threads,
                                const std::function<void(Worker&, const Branch&)>& explore) {
  for (Branch& branch : branches) give(std::move(branch));
  together(threads, [&](Worker& worker) {
    while (const std::optional<Branch> branch = take(worker.number())) {
      worker.in_hand = *branch;
      explore(worker, *branch);
      const std::scoped_lock lock(mutex_);
      if (--unfinished_ == 0) changed_.notify_all();
    }
  });
  return std::move(waiting_);
}

void Pass::give(Branch branch) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(branch));
  ++unfinished_;
  --hunger_;
  changed_.notify_one();
}

std::optional<Branch> Pass::take(int worker) {
  std::unique_lock lock(mutex_);
  ++hunger_;
  while (waiting_.empty()) {
    if (unfinished_ == 0 || handing_back()) return std::nullopt;
    changed_.wait_for(lock, std::chrono::milliseconds(10));
    if (unfinished_ == 0) return std::nullopt;
    lock.unlock();
    watch.check(worker);
    lock.lock();
  }
  // However little time there is, one branch is begun, so that a search in pieces gets on.
  if (std::exchange(begun_, true) && handing_back()) return std::nullopt;
  Branch branch = std::move(waiting_.back());
  waiting_.pop_back();
  return branch;
}

Worker::Worker(Pass& pass, int number)
    : pass_(pass),
      number_(number),
      pace_(pass.watch, number),
      basis_(pass.problem),
      limits_(pass.ceilings) {
  read_board();
}

void Worker::read_board() {
  const long version = pass_.board.version();
  if (version == version_) return;
  version_ = version;
  for (Index size = 0; size < std::ssize(limits_); ++size) {
    const double threshold = std::min(pass_.board.threshold(size), pass_.ceilings[size]);
    // The bounds and the final fit round differently; this stays inside a tie.
    limits_[size] = threshold * (1 + kTie / 4);
  }
}

Sizes Worker::open(Sizes sizes, double rss) const {
  while (!sizes.empty() && limit(sizes.most) < rss) --sizes.most;
  while (!sizes.empty() && limit(sizes.least) < rss) ++sizes.least;
  return sizes;
}

void Worker::submit(Terms terms) {
  if (std::ssize(terms) > problem().max_terms) return;
  std::ranges::sort(terms);
  if (!problem().ridge.empty()) {
    pass_.board.offer(fit_with_ridge(problem(), std::move(terms), pace_));
    return read_board();
  }
  basis_.fit(terms, pace_);
  const Index size = problem().size_of(std::ssize(terms), basis_.size());
  const double rss = basis_.rss();
  if (size <= pass_.board.max_size() && rss <= pass_.board.threshold(size) &&
      !basis_.has_idle_term(terms, pace_)) {
    pass_.board.offer({std::move(terms), size, rss});
  }
  read_board();
}

void Worker::attend() {
  read_board();
  for (auto donor = donors_.begin(); donor != donors_.end() && pass_.hungry();) {
    if (std::optional<Branch> branch = (*donor)()) {
      pass_.give(std::move(*branch));
    } else {
      ++donor;
    }
  }
}

}  // namespace hatmatrix::subsets
