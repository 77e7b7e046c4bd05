#include "core/qr/folds.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "core/qr/triangle.hpp"
#include "core/simd.hpp"

namespace hatmatrix::qr {
namespace {

// Rows are read in smaller tiles than they are absorbed in, so that they stay in cache until dealt.
constexpr Index kRowsRead = kTileRows / 2;

// One fold's triangle within a chunk, and the tile of rows that wait to join it.
class Fold {
 public:
  Fold(Index rows, Index cols, Tile& tile) : triangle_(rows, cols), tile_(&tile), cols_(cols) {}

  // Takes these rows of `from`.
  void add(ConstMatrixView from, std::span<const Index> rows, const double* shift,
           const double* roots, Lookahead& ahead, Runner& runner) {
    const MatrixView tile = tile_->top(kTileRows);
    while (!rows.empty()) {
      const Index count = std::min<Index>(std::ssize(rows), kTileRows - waiting_);
      for (Index j = 0; j < cols_; ++j) {
        const double* const column = from.column(j);
        double* const to = tile.column(j) + waiting_;
        const double less = shift[j];
        for (Index i = 0; i < count; ++i) to[i] = column[rows[i]] - less;
        for (Index i = 0; roots != nullptr && i < count; ++i) to[i] *= roots[rows[i]];
      }
      waiting_ += count;
      rows = rows.subspan(count);
      if (waiting_ == kTileRows) absorb(ahead, runner);
    }
  }

  const Triangle& finished(Runner& runner) {
    Lookahead none;
    if (waiting_ > 0) absorb(none, runner);
    return triangle_;
  }

 private:
  void absorb(Lookahead& ahead, Runner& runner) {
    const MatrixView tile = tile_->top(waiting_);
    for (Index j = 0; j < cols_; ++j) {
      std::fill(tile.column(j) + waiting_, tile.column(j) + tile.rows, 0.0);
    }
    triangle_.absorb(tile, waiting_, reflections_, ahead, runner);
    waiting_ = 0;
  }

  Triangle triangle_;
  Reflections reflections_;
  Tile* tile_;
  Index cols_;
  Index waiting_ = 0;
};

}  // namespace

void stack_folds(const Table& table, const Index* codes, ConstMatrixView shifts,
                 const double* roots, MatrixView stacks, Runner& runner) {
  const Index cols = table.cols;
  const Index count = shifts.cols;
  const Index chunks = stacks.rows / cols;
  const int workers = runner.threads_for(0.25 * table.rows * cols * (cols + 32));
  // For each worker: a tile for each fold, and one to read into.
  std::vector<std::vector<Tile>> spaces(workers);
  runner.for_each(chunks, workers, [&](Index chunk, int worker) {
    Runner alone(1, [&] {
      if (worker == 0) runner.poll();
    });
    std::vector<Tile>& tiles = spaces[worker];
    if (tiles.empty()) {
      tiles.assign(count, Tile(kTileRows, Triangle::tile_cols(cols)));
      tiles.emplace_back(kRowsRead, cols);
    }
    const Index start = table.rows * chunk / chunks;
    const Index end = table.rows * (chunk + 1) / chunks;
    std::vector<Index> sizes(count);
    for (Index i = start; i < end; ++i) ++sizes[codes[i]];
    std::vector<Fold> folds;
    folds.reserve(count);
    for (Index fold = 0; fold < count; ++fold) folds.emplace_back(sizes[fold], cols, tiles[fold]);

    std::vector<std::vector<Index>> members(count);
    Lookahead ahead;
    for (Index first = start; first < end; first += kRowsRead) {
      const Index rows = std::min(kRowsRead, end - first);
      const MatrixView read = tiles.back().top(rows);
      table.gather(first, rows, nullptr, read);
      for (Index j = table.parameters(); j < cols && table.offset != nullptr; ++j) {
        simd::add_multiple(read.column(j), -1, table.offset + first, rows);
      }
      ahead.aim(table, first + rows, std::min(kTileRows, end - first - rows));
      for (Index i = 0; i < rows; ++i) members[codes[first + i]].push_back(i);
      const double* const own_roots = roots != nullptr ? roots + first : nullptr;
      for (Index fold = 0; fold < count; ++fold) {
        folds[fold].add(read, members[fold], shifts.column(fold), own_roots, ahead, alone);
        members[fold].clear();
      }
      alone.poll();
    }
    for (Index fold = 0; fold < count; ++fold) {
      const MatrixView band{stacks.column(fold * cols), stacks.rows, cols, stacks.stride};
      folds[fold].finished(alone).copy_to(band, chunk, chunks);
    }
  });
}

}  // namespace hatmatrix::qr
