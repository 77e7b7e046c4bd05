#include "core/rows/fingerprint.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace hatmatrix::rows {
namespace {

using Word = std::uint64_t;

constexpr Word kPlace = 0x9E3779B97F4A7C15;
constexpr Word kMix = 0xD6E8FEB86659FD93;
constexpr Index kTaskValues = Index{1} << 18;

// The hash is a sum over the values, so they can be taken in any order.
template <class Bits, bool kContiguous>
void add_line(const char* from, Index step, Index count, Word key, Word key_step, Word exponent,
              Fingerprint& total) {
  Word hash = 0;
  Word carries = 0;
  const Word lowest = exponent & ~(exponent << 1);
  for (Index i = 0; i < count; ++i, key += key_step) {
    Bits bits;
    std::memcpy(&bits, from + i * (kContiguous ? Index{sizeof bits} : step), sizeof bits);
    carries |= (bits & exponent) + lowest;  // into the sign, if the exponent is all ones
    Word mixed = bits + key;
    mixed = (mixed ^ (mixed >> 32)) * kMix;
    hash += mixed ^ (mixed >> 29);
  }
  total.hash += hash;
  total.finite = total.finite && (carries & (exponent + lowest)) == 0;
}

struct Task {
  const Piece* piece;
  Index column;  // of the piece's first, in the table
  Index first;
  Index count;
};

template <class Bits>
Fingerprint of_task(const Task& task, Index rows, Word exponent) {
  const Piece& piece = *task.piece;
  const Word next_row = kPlace * piece.cols;
  const Word key = kPlace * task.column * rows + next_row * task.first;
  const char* const from = piece.data + task.first * piece.row_step;
  Fingerprint total;
  const auto add = [&](const char* line, Index step, Index count, Word start, Word key_step) {
    const auto kernel = step == sizeof(Bits) ? add_line<Bits, true> : add_line<Bits, false>;
    kernel(line, step, count, start, key_step, exponent, total);
  };
  if (piece.row_step == piece.cols * piece.column_step) {
    add(from, piece.column_step, task.count * piece.cols, key, kPlace);
  } else if (piece.cols > 8 && std::abs(piece.column_step) < std::abs(piece.row_step)) {
    for (Index i = 0; i < task.count; ++i) {
      add(from + i * piece.row_step, piece.column_step, piece.cols, key + next_row * i, kPlace);
    }
  } else {
    for (Index j = 0; j < piece.cols; ++j) {
      add(from + j * piece.column_step, piece.row_step, task.count, key + kPlace * j, next_row);
    }
  }
  return total;
}

Fingerprint of_any_type(const Task& task, Index rows) {
  const Number number = task.piece->number;
  switch (task.piece->item_size) {
    case 8:
      return of_task<Word>(task, rows, number == Number::kF64 ? Word{0x7FF} << 52 : 0);
    case 4:
      return of_task<std::uint32_t>(task, rows, number == Number::kF32 ? 0x7F800000 : 0);
    case 2:
      return of_task<std::uint16_t>(task, rows, 0);
    default:
      return of_task<std::uint8_t>(task, rows, 0);
  }
}

}  // namespace

Fingerprint fingerprint(const Table& table, Runner& runner) {
  std::vector<Task> tasks;
  Index column = 0;
  for (const Piece& piece : table.pieces) {
    const Index least = piece.row_step == piece.item_size ? 8192 : 8;
    const Index step = std::max(kTaskValues / (piece.cols + 1), least);
    for (Index first = 0; first < table.rows; first += step) {
      tasks.push_back({&piece, column, first, std::min(step, table.rows - first)});
    }
    column += piece.cols;
  }
  std::vector<Fingerprint> parts(tasks.size());
  runner.for_each(std::ssize(tasks), runner.threads_for(4.0 * table.rows * table.cols),
                  [&](Index task, int) { parts[task] = of_any_type(tasks[task], table.rows); });
  Fingerprint total;
  for (const Fingerprint& part : parts) {
    total.hash += part.hash;
    total.finite = total.finite && part.finite;
  }
  return total;
}

}  // namespace hatmatrix::rows
