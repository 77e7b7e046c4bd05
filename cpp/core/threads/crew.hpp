// Threads that stay through many short passes, each of which takes less time than starting one.
// They spin between passes, so the work between those must be short too.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

#include "core/threads/parallel.hpp"

namespace hatmatrix {

class Crew {
 public:
  static constexpr Index kMostParts = 32;

  // Calls `lead` on this thread, with at most `workers` threads in all at its service.
  static void assemble(Runner& runner, int workers, const std::function<void(Crew&)>& lead);

  // Calls task(part), which must not throw, for each part below `parts`, and then polls. A part
  // tends to stay with one thread, and the order is reversed each time, so that a pass starts on
  // what the last one left in cache. As with `Runner::for_each`, cut the work by its size alone.
  void for_each(Index parts, const std::function<void(Index)>& task);

 private:
  struct Pass {
    std::uint32_t number;
    std::uint32_t parts;
  };
  // A cache line each, so that threads do not contend for their neighbours'.
  struct alignas(64) Part {
    std::atomic<std::uint32_t> taken_in = 0;  // the number of a pass
    std::atomic<std::uint32_t> done_in = 0;
  };

  Crew(Runner& runner, int workers) : runner_(runner), workers_(workers) {}
  void help(int worker);
  void take_parts(Pass pass, int worker);

  std::array<Part, kMostParts> parts_;
  Runner& runner_;
  const std::function<void(Index)>* task_ = nullptr;
  std::atomic<std::uint64_t> pass_ = 0;  // the bits of a Pass
  int workers_;
  std::atomic<bool> dismissed_ = false;
};

}  // namespace hatmatrix
