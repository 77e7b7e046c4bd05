// Passes over rows that answer row by row. A row is [1, x - shift], or x alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/rows/table.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::rows {

// Stretches of rows that depend on the shape alone, for sums that no thread count changes.
struct Stretches {
  explicit Stretches(const Table& table)
      : rows(table.rows),
        tile_rows(table.cols > 2048 ? kTileRows / 8 : kTileRows),
        length(round_up(std::max(rows / 64, 65536 / (table.cols + 1)) + 1, tile_rows)),
        count(ceil_div(rows, length)) {}

  Index rows;
  Index tile_rows;
  Index length;
  Index count;
};

// Calls work(stretch, first, count, tile) for all the rows. The tile has `spare` more columns than
// the table, for the work's own use. `cost` is the work's operations for each row.
template <class Work>
void for_each_tile(const Table& table, const double* shift, Index spare, double cost,
                   Runner& runner, const Work& work) {
  const Stretches stretches(table);
  const int workers = runner.threads_for(table.rows * (cost / 8 + 8.0 * table.cols));
  std::vector<Tile> tiles(workers);
  runner.for_each(stretches.count, workers, [&](Index stretch, int worker) {
    Tile& tile = tiles[worker];
    if (tile.empty()) tile = Tile(std::min(stretches.tile_rows, table.rows), table.cols + spare);
    const Index end = std::min(table.rows, (stretch + 1) * stretches.length);
    for (Index first = stretch * stretches.length; first < end; first += stretches.tile_rows) {
      const Index count = std::min(stretches.tile_rows, end - first);
      table.gather(first, count, shift, tile.top(count));
      work(stretch, first, count, tile.top(count));
    }
  });
}

// The rows times `right`. If the table has responses, what that leaves of them less the offset.
void multiply(const Table& table, const double* shift, ConstMatrixView right, MatrixView result,
              Runner& runner);

// The squared length of each row of that product.
void squared_norms(const Table& table, const double* shift, ConstMatrixView right, double* result,
                   Runner& runner);

// Adds values[i] times row i to column codes[i] of `sums`.
void group_sums(const Table& table, const double* shift, const double* values, const Index* codes,
                MatrixView sums, Runner& runner);

// What a factor adds to a row: column codes[i] of `effects`.
struct FactorEffects {
  const Index* codes;
  ConstMatrixView effects;
};

// The rows less the effects of some factors. These, and the result, have one more column than the
// table, for the response. It gets the sum of its effects and the offset.
void less_effects(const Table& table, const std::vector<FactorEffects>& factors, MatrixView result,
                  Runner& runner);

}  // namespace hatmatrix::rows
