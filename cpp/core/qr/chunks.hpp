// Rows cut into chunks for threads. The cut depends on the shape alone, so that the answer is the
// same on any number of threads.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>

#include "core/threads/parallel.hpp"

namespace hatmatrix::qr {

// Writes `count` rows from `first` into the tile, and zeros below them.
using Fill = std::function<void(Index chunk, Index first, Index count, MatrixView tile)>;

inline Index chunk_count(Index rows, Index cols) {
  // Enough rows in each that the stack is small, but two wherever a second thread would pay.
  const bool worth_two = rows >= 4 * cols + 32 && rows * cols * (cols + 32) >= 16e6;
  const Index wanted = rows / std::max<Index>(32 * cols, 8192);
  return static_cast<Index>(
      std::bit_floor<std::size_t>(std::clamp<Index>(wanted, worth_two ? 2 : 1, 64)));
}

struct Chunks {
  Index rows;
  Index cols;
  Index count;

  Index start(Index chunk) const { return std::min(round_up(rows / count * chunk, 8), rows); }
  Index end(Index chunk) const { return chunk + 1 < count ? start(chunk + 1) : rows; }
  Index size(Index chunk) const { return end(chunk) - start(chunk); }

  // Calls task(chunk, worker, runner). Threads go to the chunks or else to the columns within one.
  template <class Task>
  void for_each(Runner& runner, const Task& task) const {
    if (count == 1 || (count < runner.threads() && cols > 128 * count)) {
      for (Index chunk = 0; chunk < count; ++chunk) task(chunk, 0, runner);
      return;
    }
    const int workers = runner.threads_for(0.25 * rows * cols * (cols + 32));
    runner.for_each(count, workers, [&](Index chunk, int worker) {
      Runner alone(1, [&] {
        if (worker == 0) runner.poll();
      });
      task(chunk, worker, alone);
    });
  }
};

}  // namespace hatmatrix::qr
