#include "core/subsets/likelihood/products.hpp"

namespace hatmatrix::subsets::likelihood {
namespace {

using simd::load;
using simd::store;

// The shape of a block of sums.
constexpr Index kHeight = simd::kTileHeight;
constexpr Index kFour = 4;

// Adds the products of kHeight columns with four, to their lines of sums from entry `first` on.
void add_block(const double* const* lefts, const double* const* four, Index rows, double** sums,
               Index first) {
  Vec block[kHeight][kFour] = {};
  for (Index i = 0; i < rows; i += kWidth) {
    Vec left[kHeight];
    for (Index r = 0; r < kHeight; ++r) left[r] = load(lefts[r] + i);
#pragma GCC unroll 4
    for (Index c = 0; c < kFour; ++c) {
      Vec right = load(four[c] + i);
      simd::keep_in_register(right);
      for (Index r = 0; r < kHeight; ++r) block[r][c] += left[r] * right;
    }
  }
#pragma GCC unroll 4
  for (Index r = 0; r < kHeight; ++r) {
    simd::Quad totals;
    simd::sum_each(block[r][0], block[r][1], block[r][2], block[r][3], totals);
    for (Index c = 0; c < kFour; ++c) sums[r][first + c] += totals[c];
  }
}

}  // namespace

void combine(Columns columns, Index rows, const double* amounts, double* result) {
  constexpr Index kVectors = kRowStep / kWidth;
  for (Index i = 0; i < rows; i += kRowStep) {
    Vec sums[kVectors] = {};
    for (Index j = 0; j < std::ssize(columns); ++j) {
      for (Index v = 0; v < kVectors; ++v) {
        sums[v] += amounts[j] * load(columns[j] + i + v * kWidth);
      }
    }
    for (Index v = 0; v < kVectors; ++v) store(result + i + v * kWidth, sums[v]);
  }
}

void combine_many(Columns columns, Index rows, const Lines& amounts, Index count, Lines& result) {
  result.reshape(round_up(count, kFour), rows);
  for (Index i = 0; i < rows; i += kHeight * kWidth) {
    for (Index first = 0; first < count; first += kFour) {
      Vec block[kFour][kHeight] = {};
      for (Index j = 0; j < std::ssize(columns); ++j) {
        Vec left[kHeight];
        for (Index v = 0; v < kHeight; ++v) left[v] = load(columns[j] + i + v * kWidth);
#pragma GCC unroll 4
        for (Index c = 0; c < kFour; ++c) {
          for (Index v = 0; v < kHeight; ++v) block[c][v] += left[v] * amounts[j][first + c];
        }
      }
#pragma GCC unroll 4
      for (Index c = 0; c < kFour; ++c) {
        for (Index v = 0; v < kHeight; ++v) store(result[first + c] + i + v * kWidth, block[c][v]);
      }
    }
  }
}

void dots(Columns columns, Index rows, const double* vector, double* result) {
  const Index count = std::ssize(columns);
  for (Index first = 0; first < count; first += kFour) {
    const double* four[kFour];
    for (Index c = 0; c < kFour; ++c) four[c] = columns[std::min(first + c, count - 1)];
    Vec even[kFour] = {};
    Vec odd[kFour] = {};
    for (Index i = 0; i < rows; i += 2 * kWidth) {
      for (Index c = 0; c < kFour; ++c) {
        even[c] += load(four[c] + i) * load(vector + i);
        odd[c] += load(four[c] + i + kWidth) * load(vector + i + kWidth);
      }
    }
    for (Index c = 0; c < kFour && first + c < count; ++c) {
      result[first + c] = simd::sum(even[c] + odd[c]);
    }
  }
}

void weighted_gram(Columns columns, Index rows, const double* weights, Lines& result) {
  constexpr Index kTile = 528;  // rows: the weighted columns stay in the first cache
  const Index count = std::ssize(columns);
  result.reshape(count + kHeight, count + kHeight + kFour);
  std::fill(result[0], result[count + kHeight - 1] + result.stride(), 0.0);
  alignas(64) double weighted[kHeight][kTile];
  const double* lefts[kHeight];
  for (Index r = 0; r < kHeight; ++r) lefts[r] = weighted[r];
  for (Index top = 0; top < rows; top += kTile) {
    const Index height = std::min(kTile, rows - top);
    const auto column = [&](Index j) { return columns[std::min(j, count - 1)] + top; };
    for (Index j = 0; j < count; j += kHeight) {
      for (Index r = 0; r < kHeight; ++r) {
        const double* from = column(j + r);
        for (Index i = 0; i < height; i += kWidth) {
          store(weighted[r] + i, load(from + i) * load(weights + top + i));
        }
      }
      double* sums[kHeight];
      for (Index r = 0; r < kHeight; ++r) sums[r] = result[j + r];
      for (Index k = 0; k < std::min(j + kHeight, count); k += kFour) {
        const double* const four[kFour] = {column(k), column(k + 1), column(k + 2), column(k + 3)};
        add_block(lefts, four, height, sums, k);
      }
    }
  }
}

}  // namespace hatmatrix::subsets::likelihood
