#include "core/qr/cross_products.hpp"

#include "core/dense_cholesky.hpp"
#include "core/mapped.hpp"

namespace hatmatrix::qr {
namespace {

constexpr Index kLeastCols = 8;  // with fewer, reflections keep up with memory
// Where products repeat, so do rounding errors. So no sum is long: neither that in a vector's lane,
// nor that of a chunk's tiles. Chunks are added in pairs.
constexpr Index kRunRows = 96 * simd::kWidth;
constexpr Index kChunkRows = 1 << 14;

// The cross-products of the tiles whose first rows are `wanted`.
Eigen::MatrixXd sum_over(const Table& table, const Fill& fill,
                         const std::function<bool(Index)>& wanted, Runner& runner) {
  const Index cols = table.cols;
  const Index short_ones = table.rows / std::max(32 * cols, kChunkRows);
  const Chunks chunks{table.rows, cols, std::max(chunk_count(table.rows, cols), short_ones)};
  std::vector<Eigen::MatrixXd> sums(chunks.count);
  std::vector<Tile> tiles(std::min<Index>(runner.threads(), chunks.count));
  chunks.for_each(runner, [&](Index chunk, int worker, Runner& inner) {
    Tile& tile = tiles[worker];
    if (tile.empty()) tile = Tile(kTileRows, cols);
    sums[chunk].setZero(cols, cols);
    const Index end = chunks.end(chunk);
    const auto next_from = [&](Index first) {
      while (first < end && !wanted(first)) first += kTileRows;
      return first;
    };
    Lookahead ahead;
    for (Index first = next_from(chunks.start(chunk)); first < end;) {
      const Index count = std::min(kTileRows, end - first);
      fill(chunk, first, count, tile.top(count));
      first = next_from(first + count);
      ahead.aim(table, first, std::min(kTileRows, end - first));
      add_cross_products(tile.top(count), view_of(sums[chunk]), ahead, inner);
      inner.poll();
    }
  });
  for (Index step = 1; step < chunks.count; step *= 2) {
    for (Index at = 0; at + step < chunks.count; at += 2 * step) sums[at] += sums[at + step];
  }
  return std::move(sums[0]);
}

}  // namespace

void add_cross_products(ConstMatrixView tile, MatrixView sums, Lookahead& ahead, Runner& runner) {
  constexpr Index kLeft = simd::kTileHeight;
  // A band of columns stays in the second-level cache while all the earlier ones go by.
  constexpr Index kBand = 72;
  static_assert(kBand % kLeft == 0);
  const auto add_band = [&](Index band, Lookahead& prefetches) {
    const Index end = std::min(tile.cols, (band + 1) * kBand);
    for (Index top = 0; top < tile.rows; top += kRunRows) {
      const ConstMatrixView run{tile.data + top, std::min(kRunRows, tile.rows - top), tile.cols,
                                tile.stride};
      for (Index j = 0; j < end; j += kGroup) {
        for (Index i = std::max(band * kBand, j / kLeft * kLeft); i < end; i += kLeft) {
          const char* const span = prefetches.next(run.column(j));
          add_block<kLeft>(run, i, run, j, sums, span);
        }
      }
    }
  };
  const Index bands = ceil_div(tile.cols, kBand);
  if (bands == 1) return add_band(0, ahead);
  const int workers = runner.threads_for(0.125 * tile.rows * tile.cols * tile.cols);
  runner.for_each(bands, workers, [&](Index task, int worker) {
    Lookahead none;
    add_band(bands - 1 - task, worker == 0 ? ahead : none);  // the longest first
  });
}

bool is_well_conditioned(ConstMatrixView sums, double least, Runner& runner) {
  const auto squares = mapped(sums).diagonal().array();
  if (!(squares > 1e-200 && squares < 1e200).all()) return false;
  Eigen::MatrixXd lowered = mapped(sums);
  lowered.diagonal() *= 1 - least;
  return factorise_dense(view_of(lowered), runner);
}

void factor_cross_products(MatrixView sums, MatrixView r, Runner& runner) {
  factorise_dense(sums, runner);
  mapped(r).topLeftCorner(sums.rows, sums.cols).triangularView<Eigen::Upper>() =
      mapped(sums).transpose();
}

bool reduce_by_products(const Table& table, const Fill& fill, double least_eigenvalue, MatrixView r,
                        Runner& runner) {
  const Index cols = table.cols;
  if (cols < kLeastCols || table.rows < std::max(12 * cols, 16 * kTileRows)) return false;
  // One tile in so many goes first, as a trial, so that little is lost where the answer is no.
  const Index period = std::min<Index>(32, table.rows / std::max(2 * cols, kTileRows));
  const auto is_on_trial = [=](Index first) { return first / kTileRows % period == 0; };
  Eigen::MatrixXd sums = sum_over(table, fill, is_on_trial, runner);
  if (!is_well_conditioned(view_of(sums), least_eigenvalue, runner)) return false;
  sums += sum_over(table, fill, std::not_fn(is_on_trial), runner);
  if (!is_well_conditioned(view_of(sums), least_eigenvalue, runner)) return false;
  factor_cross_products(view_of(sums), r, runner);
  return true;
}

}  // namespace hatmatrix::qr
