// A hash of data, to notice that they have changed, and a check of them in the same pass.
#pragma once

#include <cstdint>

#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::rows {

struct Fingerprint {
  std::uint64_t hash = 0;  // of the values and their places, whatever the layout or the CPU
  bool finite = true;
};

Fingerprint fingerprint(const Table& table, Runner& runner);

}  // namespace hatmatrix::rows
