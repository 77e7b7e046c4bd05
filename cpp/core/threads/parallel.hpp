// Threads. They are started for each call and joined before it returns, so nothing outlives a call
// and a forked child is safe, which it is not under OpenMP.
#pragma once

#include <chrono>
#include <functional>
#include <utility>

#include "core/view.hpp"

namespace hatmatrix {

// How one call from Python may run: on how many threads, and how it hears of Ctrl-C.
class Runner {
 public:
  // `check` throws to abandon the call.
  explicit Runner(int threads, std::function<void()> check = {})
      : threads_(threads), check_(std::move(check)) {}

  int threads() const { return threads_; }

  // The threads worth starting for about this many floating-point operations.
  int threads_for(double operations) const;

  // Runs `check` if 50 ms have passed since it last ran. Only the calling thread (worker 0) may.
  void poll();

  // Calls task(index, worker) for each index below `count`, on at most `workers` threads, of which
  // the caller is worker 0 and polls between tasks. The first exception stops the handing out of
  // tasks and is rethrown. Which worker gets which task varies: to give one answer on any number
  // of threads, cut the work by its size alone and combine the parts in index order.
  void for_each(Index count, int workers, const std::function<void(Index, int)>& task);

 private:
  int threads_;
  std::function<void()> check_;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
};

}  // namespace hatmatrix
