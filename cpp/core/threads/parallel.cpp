#include "core/threads/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <vector>

#include "core/threads/thread.hpp"

namespace hatmatrix {

int Runner::threads_for(double operations) const {
  constexpr double kOperationsPerThread = 2e6;  // about twice the cost of starting one
  return static_cast<int>(std::clamp(operations / kOperationsPerThread, 1.0, 1.0 * threads_));
}

void Runner::poll() {
  if (!check_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_check_ < std::chrono::milliseconds(50)) return;
  last_check_ = now;
  check_();
}

void Runner::for_each(Index count, int workers, const std::function<void(Index, int)>& task) {
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
  std::mutex failure_mutex;
  const auto work = [&](int worker) {
    try {
      for (Index index = next++; index < count; index = next++) {
        task(index, worker);
        if (worker == 0) poll();
      }
    } catch (...) {
      next = count;
      const std::scoped_lock lock(failure_mutex);
      if (!failure) failure = std::current_exception();
    }
  };

  const Index wanted = std::min<Index>({workers, threads_, count});
  std::vector<Thread> others;
  others.reserve(std::max<Index>(wanted - 1, 0));
  for (int worker = 1; worker < wanted; ++worker) {
    try {
      others.emplace_back([&work, worker] { work(worker); });
    } catch (const std::exception&) {
      break;  // out of threads or memory: those that did start take all the tasks, and are joined
    }
  }
  work(0);
  for (Thread& other : others) other.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace hatmatrix
