// The clock of one search: its deadlines, its progress reports and Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>

#include "core/subsets/padded.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::subsets {

// Thrown to unwind a stage whose time is up.
struct Stopped : std::exception {};

class Watch {
 public:
  Watch(Runner& runner, std::function<void()> report)
      : runner_(runner), report_(std::move(report)) {}

  Runner& runner() const { return runner_; }
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  // Runs a stage until seconds() reaches `deadline`, and says whether it finished.
  bool finishes(double deadline, const std::function<void()>& stage) {
    deadline_ = deadline;
    try {
      stage();
    } catch (const Stopped&) {
      return false;
    }
    return true;
  }

  // Stops every thread at its next check.
  void stop() { deadline_ = -kInfinity; }

  // Worker 0 is the caller's thread, the only one that may call back into Python.
  void check(int worker) {
    constexpr double kSecondsBetweenReports = 0.1;
    const double now = seconds();
    if (worker == 0) {
      runner_.poll();
      if (report_ && now - last_report_ > kSecondsBetweenReports) {
        last_report_ = now;
        report_();
      }
    }
    if (now >= deadline_) throw Stopped();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Runner& runner_;
  std::function<void()> report_;
  Clock::time_point start_ = Clock::now();
  std::atomic<double> deadline_ = kInfinity;
  double last_report_ = 0;
};

// Lets one thread look at the clock by the amount of work done, however it is divided.
class Pace {
 public:
  Pace(Watch& watch, int worker) : watch_(watch), worker_(worker) {}

  // Counts about this many multiplications, and says whether the clock was read.
  bool spend(Index work) {
    credit_ -= work;
    if (credit_ > 0) [[likely]]
      return false;
    credit_ = kWorkBetweenChecks;
    watch_.check(worker_);
    return true;
  }

 private:
  static constexpr Index kWorkBetweenChecks = 100'000;

  Watch& watch_;
  int worker_;
  Index credit_ = kWorkBetweenChecks;
};

}  // namespace hatmatrix::subsets
