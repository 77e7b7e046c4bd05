// Rows where the user keeps them, in any layout and number type. Every kernel copies a few hundred
// at a time into a tile of float64 columns, and works there.
#pragma once

#include <cstdint>
#include <vector>

#include "core/view.hpp"

namespace hatmatrix {

enum class Number { kF64, kF32, kI64, kI32, kI16, kI8, kU64, kU32, kU16, kU8 };

// Columns of one array. Steps are in bytes, and may be negative or leave values unaligned.
struct Piece {
  const char* data = nullptr;
  Index cols = 0;
  Index row_step = 0;
  Index column_step = 0;
  Index item_size = sizeof(double);
  Number number = Number::kF64;
};

// Calls work(T{}) with the C++ type of a number.
template <class Work>
auto with_type(Number number, const Work& work) {
  switch (number) {
    case Number::kF64:
      return work(double{});
    case Number::kF32:
      return work(float{});
    case Number::kI64:
      return work(std::int64_t{});
    case Number::kI32:
      return work(std::int32_t{});
    case Number::kI16:
      return work(std::int16_t{});
    case Number::kI8:
      return work(std::int8_t{});
    case Number::kU64:
      return work(std::uint64_t{});
    case Number::kU32:
      return work(std::uint32_t{});
    case Number::kU16:
      return work(std::uint16_t{});
    default:
      return work(std::uint8_t{});
  }
}

// The columns [1, X, Y], of which the first is there only with an intercept.
struct Table {
  std::vector<Piece> pieces;
  Index rows = 0;
  Index cols = 0;
  Index responses = 0;
  bool intercept = false;
  const double* offset = nullptr;  // of the responses

  static Table of(ConstMatrixView matrix);
  Index parameters() const { return cols - responses; }

  // Copies `count` rows from `first` into `tile`, less each column's `shift` (null for none), and
  // sets the tile's other rows to zero. The offset is left to the caller.
  void gather(Index first, Index count, const double* shift, MatrixView tile) const;
};

// Eight columns of so many rows fit in any first-level cache.
inline constexpr Index kTileRows = 384;

// Columns that start on cache lines and hold whole vectors.
class Tile {
 public:
  static constexpr Index kLine = 8;

  Tile() = default;
  // An odd number of lines between columns spreads them over the sets of the cache.
  Tile(Index rows, Index cols)
      : cols_(cols), stride_(round_up(rows, kLine) | kLine), values_(stride_ * cols) {}

  bool empty() const { return values_.empty(); }
  MatrixView top(Index rows) { return {values_.data(), round_up(rows, kLine), cols_, stride_}; }

 private:
  Index cols_ = 0;
  Index stride_ = 0;
  AlignedVector<double> values_;
};

// Where the next tile's rows lie, in spans as long as a tile's column. A kernel that is bound by
// arithmetic prefetches one span as it goes, so that memory works at the same time.
class Lookahead {
 public:
  void aim(const Table& table, Index first, Index count);
  // With no span left it gives `idle`, which should be in cache already.
  const char* next(const void* idle) {
    return position_ < spans_.size() ? spans_[position_++] : static_cast<const char*>(idle);
  }

 private:
  std::vector<const char*> spans_;
  std::size_t position_ = 0;
};

}  // namespace hatmatrix
