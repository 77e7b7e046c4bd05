#include "core/rows/table.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/simd.hpp"

namespace hatmatrix {
namespace {

using simd::kWidth;
using simd::Vec;

template <class T>
double read(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return static_cast<double>(value);
}

template <class T>
Vec read_vector(const char* from) {
  // NOLINTNEXTLINE(modernize-use-using): an alias would drop the attribute of a dependent type
  typedef T Narrow __attribute__((vector_size(kWidth * sizeof(T))));
  Narrow values;
  std::memcpy(&values, from, sizeof values);
  return __builtin_convertvector(values, Vec);
}

template <class T>
void copy_column(const char* from, Index step, Index count, double shift, double* __restrict to) {
  Index i = 0;
  if (step == sizeof(T)) {
    for (; i + kWidth <= count; i += kWidth) {
      simd::store(to + i, read_vector<T>(from + i * sizeof(T)) - shift);
    }
  }
  for (; i < count; ++i) to[i] = read<T>(from + i * step) - shift;
}

// For contiguous rows: squares of them are turned in registers. Returns how many rows it did.
template <class T>
Index copy_transposing(const Piece& piece, const char* from, Index count, const double* shift,
                       MatrixView to) {
  constexpr Index kBand = 64;  // columns whose lines stay in cache from one square to the next
  const Index whole = count / kWidth * kWidth;
  const Index step = piece.row_step;
  const Index cols = piece.cols;
  for (Index band = 0; band < cols; band += kBand) {
    for (Index i = 0; i < whole; i += kWidth) {
      for (Index next = band; next < std::min(band + kBand, cols); next += kWidth) {
        const Index j = std::min(next, cols - kWidth);  // the last square overlaps its neighbour
        const Vec less = shift != nullptr ? simd::load(shift + j) : Vec{};
        Vec square[kWidth];
        for (Index k = 0; k < kWidth; ++k) {
          square[k] = read_vector<T>(from + (i + k) * step + j * sizeof(T)) - less;
        }
        simd::transpose(square);
        for (Index k = 0; k < kWidth; ++k) simd::store(&to(i, j + k), square[k]);
      }
    }
  }
  return whole;
}

template <class T>
void copy(const Piece& piece, Index first, Index count, const double* shift, MatrixView to) {
  const char* const from = piece.data + first * piece.row_step;
  Index done = 0;
  if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, std::int64_t>) {
    if (piece.column_step == sizeof(T) && piece.cols >= kWidth) {
      done = copy_transposing<T>(piece, from, count, shift, to);
    }
  }
  for (Index j = 0; j < piece.cols && done < count; ++j) {
    copy_column<T>(from + done * piece.row_step + j * piece.column_step, piece.row_step,
                   count - done, shift != nullptr ? shift[j] : 0, &to(done, j));
  }
}

}  // namespace

Table Table::of(ConstMatrixView matrix) {
  constexpr Index kItem = sizeof(double);
  const auto* data = reinterpret_cast<const char*>(matrix.data);
  return {{{data, matrix.cols, kItem, matrix.stride * kItem}}, matrix.rows, matrix.cols};
}

void Table::gather(Index first, Index count, const double* shift, MatrixView tile) const {
  Index column = 0;
  if (intercept) std::fill_n(tile.column(column++), count, 1.0);
  for (const Piece& piece : pieces) {
    const MatrixView to{tile.column(column), count, piece.cols, tile.stride};
    with_type(piece.number, [&]<class T>(T) {
      copy<T>(piece, first, count, shift != nullptr ? shift + column : nullptr, to);
    });
    column += piece.cols;
  }
  for (Index j = 0; j < cols && count < tile.rows; ++j) {
    std::fill(tile.column(j) + count, tile.column(j) + tile.rows, 0.0);
  }
}

void Lookahead::aim(const Table& table, Index first, Index count) {
  spans_.clear();
  position_ = 0;
  const Index span = count * static_cast<Index>(sizeof(double));
  for (const Piece& piece : table.pieces) {
    if (count <= 0) break;
    const char* const start = piece.data + first * piece.row_step;
    if (piece.row_step == piece.item_size) {
      for (Index j = 0; j < piece.cols; ++j) spans_.push_back(start + j * piece.column_step);
    } else if (piece.row_step > 0 && piece.row_step <= 2 * piece.cols * piece.item_size) {
      for (Index at = 0; at < count * piece.row_step; at += span) spans_.push_back(start + at);
    }
  }
}

}  // namespace hatmatrix
