#include "core/mixed/rotation.hpp"

#include <cmath>

#include "core/qr/reduction.hpp"

namespace hatmatrix::mixed {
namespace {

// A hash table from a cell's codes to its number, never more than a quarter full.
class CellNumbers {
 public:
  CellNumbers(Index width, std::vector<Index>& codes) : width_(width), codes_(codes) {}

  Index of(const Index* key) {
    Index& slot = find(key);
    if (slot >= 0) return slot;
    slot = count_++;
    codes_.insert(codes_.end(), key, key + width_);
    if (4 * count_ > std::ssize(slots_)) {
      slots_.assign(Index{1} << ++bits_, -1);
      for (Index cell = 0; cell < count_; ++cell) find(&codes_[cell * width_]) = cell;
    }
    return count_ - 1;
  }

 private:
  Index& find(const Index* key) {
    std::uint64_t hash = 0;
    for (Index f = 0; f < width_; ++f) hash = ((hash ^ (hash >> 29)) + key[f]) * 0x9E3779B97F4A7C15;
    for (std::size_t at = hash >> (64 - bits_);; at = (at + 1) & (slots_.size() - 1)) {
      if (slots_[at] < 0) return slots_[at];
      const Index* const held = &codes_[slots_[at] * width_];
      Index same = 0;
      while (same < width_ && held[same] == key[same]) ++same;
      if (same == width_) return slots_[at];
    }
  }

  Index width_;
  std::vector<Index>& codes_;
  Index count_ = 0;
  int bits_ = 6;
  std::vector<Index> slots_ = std::vector<Index>(64, -1);
};

// Rotates row i of the tile into a cell's rows, each of which is kept divided by its diagonal
// entry, with the square of that entry in its place. Returns the weight of what is left.
double rotate_row(MatrixView tile, Index i, double weight, double* top, Index leading) {
  for (Index j = 0; j < leading && weight > 0; ++j, top += tile.cols) {
    const double pivot = tile(i, j);
    const double total = top[j] + weight * pivot * pivot;
    if (pivot == 0 || total == 0) continue;
    const double kept = top[j] / total;
    const double taken = weight * pivot / total;
    top[j] = total;
    weight *= kept;
    for (Index c = j + 1; c < tile.cols; ++c) {
      const double value = tile(i, c);
      tile(i, c) = value - pivot * top[c];
      // The first form keeps a constant exact; only the second is stable after a tiny pivot.
      top[c] = j == 0 ? top[c] + taken * tile(i, c) : kept * top[c] + taken * value;
    }
  }
  return weight;
}

}  // namespace

Cells find_cells(std::span<const Index* const> groupings, Index rows, Runner& runner) {
  Cells cells;
  cells.of_row.resize(rows);
  const Index width = std::ssize(groupings);
  CellNumbers numbers(width, cells.codes);
  std::vector<Index> key(width);
  for (Index i = 0; i < rows; ++i) {
    for (Index f = 0; f < width; ++f) key[f] = groupings[f][i];
    cells.of_row[i] = numbers.of(key.data());
    if (i % 65536 == 0) runner.poll();
  }
  return cells;
}

void rotate_by_cell(const Table& table, const double* shift, const double* weights,
                    const Cells& cells, Index leading, MatrixView tops, MatrixView within,
                    Runner& runner) {
  std::vector<double> left(kTileRows);
  const auto fill = [&](Index, Index first, Index count, MatrixView tile) {
    table.gather(first, count, shift, tile);
    tile.cols = table.cols;
    for (Index i = 0; i < count; ++i) {
      if (table.offset != nullptr) tile(i, tile.cols - 1) -= table.offset[first + i];
      if (i + 8 < count) __builtin_prefetch(tops.column(leading * cells.of_row[first + i + 8]));
      double* const top = tops.column(leading * cells.of_row[first + i]);
      left[i] = rotate_row(tile, i, weights != nullptr ? weights[first + i] : 1.0, top, leading);
    }
    for (Index i = 0; i < count; ++i) left[i] = std::sqrt(left[i]);
    for (Index c = 0; c < tile.cols; ++c) {
      for (Index i = 0; i < count; ++i) tile(i, c) = c < leading ? 0 : tile(i, c) * left[i];
    }
  };
  qr::reduce(table, fill, within, runner);
  for (Index row = 0; row < tops.cols; ++row) {
    double* const top = tops.column(row);
    const Index j = row % leading;
    top[j] = std::sqrt(top[j]);
    for (Index c = j + 1; c < tops.rows; ++c) top[c] *= top[j];
  }
}

}  // namespace hatmatrix::mixed
