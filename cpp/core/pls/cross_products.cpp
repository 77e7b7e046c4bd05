#include "core/pls/cross_products.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/mapped.hpp"
#include "core/simd.hpp"

namespace hatmatrix::pls {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kVectors = 3;
constexpr Index kStrip = kVectors * kWidth;
// Columns in a block. On Arm one vector of them would give too few sums to keep the CPU busy, and
// the sums of a whole strip fit in registers.
constexpr Index kAtOnce = kStrip * kVectors < simd::kRegisters ? kStrip : kWidth;
constexpr Index kDepth = 128;  // two strips of so many rows stay in the first cache

// Some rows of a matrix, in strips of columns that each lie by rows.
class Tile {
 public:
  explicit Tile(Index padded) : values_(padded * kDepth), padded_(padded) {}

  // Of [X - centre, y, 1], times the factors of the rows.
  void load(const Standardised& z, ConstMatrixView y, std::span<const Index> rows, Index first,
            Index end) {
    depth_ = end - first;
    const Index cols = z.cols();
    const Index whole = cols / kStrip * kStrip;
    const Index* const row = rows.data() + first;
    if (z.by_rows) {
      for (Index k = 0; k < depth_; ++k) {
        const double* const x = z.lines.column(row[k]);
        const double* const later = z.lines.column(row[std::min(k + 2, depth_ - 1)]);
        const double factor = z.row_factor[row[k]];
        for (Index j = 0; j < whole; j += kStrip) {
          double* const to = &at(k, j);
          for (Index v = 0; v < kStrip; v += kWidth) {
            __builtin_prefetch(later + j + v);
            simd::store(to + v, (simd::load(x + j + v) - simd::load(z.centre + j + v)) * factor);
          }
        }
        for (Index j = whole; j < cols; ++j) at(k, j) = (x[j] - z.centre[j]) * factor;
      }
    } else {
      for (Index j = 0; j < cols; ++j) {
        const double* const x = z.lines.column(j);
        const double centre = z.centre[j];
        double* const to = &at(0, j);
        for (Index k = 0; k < depth_; ++k) {
          to[k * kStrip] = (x[row[k]] - centre) * z.row_factor[row[k]];
        }
      }
    }
    for (Index k = 0; k < depth_; ++k) {
      const double factor = z.row_factor[row[k]];
      for (Index j = 0; j < y.cols; ++j) at(k, cols + j) = y(first + k, j) * factor;
      at(k, cols + y.cols) = factor;
    }
  }

  // Of Z', with a column for each of the given rows of Z.
  void load_transposed(const Standardised& z, std::span<const Index> rows, Index first, Index end) {
    depth_ = end - first;
    const Index count = std::ssize(rows);
    const double* const centre = z.centre + first;
    const double* const factor = z.column_factor + first;
    if (!z.by_rows) {
      for (Index k = 0; k < depth_; ++k) {
        const double* const x = z.lines.column(first + k);
        for (Index j = 0; j < count; j += kStrip) {
          double* const to = &at(k, j);
          for (Index c = 0; c < std::min(kStrip, count - j); ++c) {
            to[c] = (x[rows[j + c]] - centre[k]) * factor[k] * z.row_factor[rows[j + c]];
          }
        }
      }
      return;
    }
    const auto start = [&](Index j) {
      return z.lines.column(rows[std::min(j, count - 1)]) + first;
    };
    const Index whole = depth_ / kWidth * kWidth;
    for (Index j = 0; j < count; j += kWidth) {
      const double* x[kWidth];
      const double* later[kWidth];
      Vec row_factors{};
      for (Index c = 0; c < kWidth; ++c) {
        x[c] = start(j + c);
        later[c] = start(j + c + kWidth);
        row_factors[c] = j + c < count ? z.row_factor[rows[j + c]] : 0;
      }
      double* const to = &at(0, j);
      for (Index k = 0; k < whole; k += kWidth) {
        Vec square[kWidth];
        for (Index c = 0; c < kWidth; ++c) {
          __builtin_prefetch(later[c] + k);
          square[c] = (simd::load(x[c] + k) - simd::load(centre + k)) * simd::load(factor + k);
        }
        simd::transpose(square);
        for (Index c = 0; c < kWidth; ++c)
          simd::store(to + (k + c) * kStrip, square[c] * row_factors);
      }
      for (Index k = whole; k < depth_; ++k) {
        for (Index c = 0; c < kWidth; ++c) {
          to[k * kStrip + c] = (x[c][k] - centre[k]) * factor[k] * row_factors[c];
        }
      }
    }
  }

  // To the lower triangle of a square of the padded size.
  void add_products(double* sums) const {
    for (Index j = 0; j < padded_; j += kStrip) {
      const double* const right = values_.data() + j * kDepth;
      double* const column = sums + j * padded_;
      add_block<3>(right, right, column + j);
      add_block<2>(right + kWidth, right + kWidth, column + kWidth * padded_ + j + kWidth);
      add_block<1>(right + 2 * kWidth, right + 2 * kWidth,
                   column + 2 * kWidth * padded_ + j + 2 * kWidth);
      for (Index i = j + kStrip; i < padded_; i += kStrip) {
        for (Index c = 0; c < kStrip; c += kAtOnce) {
          add_block<kVectors, kAtOnce>(values_.data() + i * kDepth, right + c,
                                       column + c * padded_ + i);
        }
      }
    }
  }

 private:
  double& at(Index row, Index column) {
    return values_[(column / kStrip * kDepth + row) * kStrip + column % kStrip];
  }

  // The products of kCount vectors of columns with kColumns columns.
  template <Index kCount, Index kColumns = kWidth>
  [[gnu::noinline]] void add_block(const double* left, const double* right, double* to) const {
    Vec sums[kColumns][kCount] = {};
    for (Index c = 0; c < kColumns; ++c) {
      __builtin_prefetch(to + c * padded_);
      __builtin_prefetch(to + c * padded_ + kCount * kWidth - 1);
    }
#pragma GCC unroll 2
    for (Index k = 0; k < depth_ * kStrip; k += kStrip) {
      Vec a[kCount];
      for (Index v = 0; v < kCount; ++v) a[v] = simd::load(left + k + v * kWidth);
#pragma GCC unroll 8
      for (Index c = 0; c < kColumns; ++c) {
        for (Index v = 0; v < kCount; ++v) sums[c][v] += a[v] * right[k + c];
      }
    }
#pragma GCC unroll 8
    for (Index c = 0; c < kColumns; ++c) {
      for (Index v = 0; v < kCount; ++v) {
        double* const place = to + c * padded_ + v * kWidth;
        simd::store(place, simd::load(place) + sums[c][v]);
      }
    }
  }

  AlignedVector<double> values_;
  Index padded_;
  Index depth_ = 0;
};

// The cross-products of `count` rows, which load(tile, first, end) supplies, in about `wanted`
// chunks. Those must depend on the shape alone.
template <class Load>
void sum_tiles(Index count, Index wanted, const Load& load, MatrixView result, Runner& runner) {
  const Index size = result.cols;
  const Index padded = round_up(size, kStrip);
  const auto chunks = static_cast<Index>(std::bit_floor<std::size_t>(wanted));
  std::vector<AlignedVector<double>> sums(chunks);
  const int workers = runner.threads_for(1.0 * count * size * size);
  runner.for_each(chunks, workers, [&](Index chunk, int worker) {
    sums[chunk].resize(padded * padded);
    Tile tile(padded);
    const Index end = count * (chunk + 1) / chunks;
    for (Index first = count * chunk / chunks; first < end; first += kDepth) {
      load(tile, first, std::min(first + kDepth, end));
      tile.add_products(sums[chunk].data());
      if (worker == 0) runner.poll();
    }
  });
  double* const total = sums[0].data();
  for (Index chunk = 1; chunk < chunks; ++chunk) {
    simd::add_multiple(total, 1, sums[chunk].data(), padded * padded);
  }
  mapped(result) =
      mapped(ConstMatrixView{total, size, size, padded}).selfadjointView<Eigen::Lower>();
}

}  // namespace

void cross_products(const Standardised& z, ConstMatrixView y, std::span<const Index> rows,
                    MatrixView result, Runner& runner) {
  const Index count = std::ssize(rows);
  // The chunks' sums take far less room than their rows.
  const Index chunks = std::clamp<Index>(count / std::max<Index>(2048, 4 * result.cols), 1, 16);
  const auto load = [&](Tile& tile, Index first, Index end) { tile.load(z, y, rows, first, end); };
  sum_tiles(count, chunks, load, result, runner);
}

void row_products(const Standardised& z, std::span<const Index> rows, MatrixView result,
                  Runner& runner) {
  const Index chunks = std::clamp<Index>(z.cols() / std::max<Index>(2048, 4 * result.cols), 2, 16);
  const auto load = [&](Tile& tile, Index first, Index end) {
    tile.load_transposed(z, rows, first, end);
  };
  sum_tiles(z.cols(), chunks, load, result, runner);
}

}  // namespace hatmatrix::pls
