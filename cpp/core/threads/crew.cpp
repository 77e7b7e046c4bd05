#include "core/threads/crew.hpp"

#include <algorithm>
#include <bit>
#include <thread>

namespace hatmatrix {
namespace {

// After some tens of microseconds it gives way, since what it waits for may need this core.
template <class Condition>
void spin_until(const Condition& holds) {
  constexpr Index kSpins = 2000;
  for (Index spins = 0; !holds(); ++spins) {
    if (spins > kSpins) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
}

}  // namespace

void Crew::assemble(Runner& runner, int workers, const std::function<void(Crew&)>& lead) {
  workers = std::min({workers, runner.threads(), static_cast<int>(kMostParts)});
  Crew crew(runner, workers);
  // Each helper stays in the first task that it takes, which leaves one for this thread.
  runner.for_each(workers, workers, [&](Index, int worker) {
    if (worker != 0) return crew.help(worker);
    if (crew.dismissed_) return;
    try {
      lead(crew);
    } catch (...) {
      crew.dismissed_ = true;
      throw;
    }
    crew.dismissed_ = true;
  });
}

void Crew::for_each(Index parts, const std::function<void(Index)>& task) {
  const Pass pass{std::bit_cast<Pass>(pass_.load()).number + 1, static_cast<std::uint32_t>(parts)};
  task_ = &task;
  pass_ = std::bit_cast<std::uint64_t>(pass);
  take_parts(pass, 0);
  for (Index part = 0; part < parts; ++part) {
    spin_until([&] { return parts_[part].done_in == pass.number; });
  }
  runner_.poll();
}

void Crew::help(int worker) {
  for (std::uint64_t seen = 0; !dismissed_;) {
    seen = pass_;
    take_parts(std::bit_cast<Pass>(seen), worker);
    spin_until([&] { return dismissed_ || pass_ != seen; });
  }
}

// Its own first, and then any that are left, so that nobody waits for a thread that is not running.
void Crew::take_parts(Pass pass, int worker) {
  const Index count = pass.parts;
  const Index first = ceil_div(count * worker, workers_);
  const Index end = ceil_div(count * (worker + 1), workers_);
  for (Index turn = 0; turn < count; ++turn) {
    const Index index = (pass.number % 2 == 0 ? first + turn : end - 1 - turn + count) % count;
    Part& part = parts_[index];
    std::uint32_t last = part.taken_in;
    if (last >= pass.number || !part.taken_in.compare_exchange_strong(last, pass.number)) continue;
    // The pass cannot end before this part does, so the task is still its own.
    (*task_)(index);
    part.done_in = pass.number;
  }
}

}  // namespace hatmatrix
