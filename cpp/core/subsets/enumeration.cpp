#include "core/subsets/enumeration.hpp"

#include <cmath>
#include <memory>

namespace hatmatrix::subsets {
namespace {

constexpr Index kRows = 4;     // rows of G tested together
constexpr Index kPivots = 16;  // third columns that share one reading of G

// The cross-products among the first `count` free columns, given the additions so far.
struct Level {
  Index count = 0;
  Lines g;  // the lower triangle
  Doubles diagonal;
  Doubles z;
  double rss = 0;
};

// A level after one more addition, whose update of G, -aa', is left to the test.
struct Pivot {
  Index column = -1;
  Doubles a;
  Doubles diagonal;
  Doubles z;
  double rss = 0;
  Doubles w;       // z / sqrt(t)
  Doubles margin;  // the diagonal of G - aa' - ww', or 0 if that is negative
};

// The free columns at unit length, by rows.
struct Columns {
  Columns(const Remainder& remainder, Index additions);
  // Rows `first` to `first + kRows` of the lower triangle of G.
  void cross_products(Index first, double* rows, Index stride) const;

  Index height;
  Lines x;
  Level level;  // without G
  double rounding;
};

Columns::Columns(const Remainder& remainder, Index additions)
    : height(remainder.rows()),
      x(height, std::ssize(remainder.free) + kRows),
      rounding(kEpsilon * static_cast<double>(additions * (height + additions + 8))) {
  level.count = std::ssize(remainder.free);
  level.diagonal.assign(x.stride(), 1 - rounding);
  level.z.resize(x.stride());
  level.rss = remainder.rss();
  Doubles scale(x.stride());
  for (Index i = 0; i < height; ++i) {
    for (Index j = 0; j < level.count; ++j) x[i][j] = remainder.row(i)[remainder.free[j].first];
    for (Index j = 0; j < level.count; ++j) scale[j] += x[i][j] * x[i][j];
  }
  for (double& value : scale) value = value > 0 ? 1 / std::sqrt(value) : 0;
  for (Index i = 0; i < height; ++i) {
    for (Index j = 0; j < level.count; ++j) x[i][j] *= scale[j];
    add_multiple(level.z.data(), remainder.row(i)[remainder.response()], x[i], level.count);
  }
  level.rss *= 1 - rounding;
}

void Columns::cross_products(Index first, double* rows, Index stride) const {
  for (Index k = 0; k < first + kRows; k += kWidth) {
    Vec sums[kRows] = {};
    for (Index i = 0; i < height; ++i) {
      const Vec entries = simd::load(x[i] + k);
      for (Index r = 0; r < kRows; ++r) sums[r] += x[i][first + r] * entries;
    }
    for (Index r = 0; r < kRows; ++r) simd::store(rows + r * stride + k, sums[r]);
  }
}

class Enumerator {
 public:
  Enumerator(const Remainder& remainder, Index additions, Worker& worker)
      : remainder_(remainder),
        worker_(worker),
        size_(remainder.size + additions),
        levels_(additions),
        pivots_(kPivots) {}

  void singles(const Level& level);
  // The pairs whose later column is in the block of rows at `first`.
  void pairs(const Columns& columns, Index first);
  // The triples whose last column is among the kPivots from `first` on.
  void triples(const Level& level, Index first);
  void subsets(const Level& level, Index additions);

 private:
  void pivot_on(const Level& level, Index column, Pivot& pivot) const;
  void aim(Pivot& pivot, Index count) const;
  void test_rows(const Pivot& pivot, const double* rows, Index stride, Index first, Index end);
  void look_closer(const Pivot& pivot, const double* row, Index j);
  void submit(std::initializer_list<Index> last);

  const Remainder& remainder_;
  Worker& worker_;
  Index size_;
  std::vector<Index> chosen_;
  std::vector<Level> levels_;
  std::vector<Pivot> pivots_;
  Lines rows_;
};

void Enumerator::submit(std::initializer_list<Index> last) {
  Terms terms = remainder_.fixed;
  for (const Index column : chosen_) terms.push_back(remainder_.free[column].term);
  for (const Index column : last) {
    if (column >= 0) terms.push_back(remainder_.free[column].term);
  }
  worker_.submit(std::move(terms));
}

// A column of -1 leaves the level as it is.
void Enumerator::pivot_on(const Level& level, Index column, Pivot& pivot) const {
  for (Doubles* vector : {&pivot.a, &pivot.diagonal, &pivot.z, &pivot.w, &pivot.margin}) {
    vector->resize(level.z.size());
  }
  pivot.column = column;
  pivot.rss = level.rss;
  if (column < 0) {
    pivot.diagonal = level.diagonal;
    pivot.z = level.z;
    return;
  }
  // A pivot lost in rounding says nothing, so every model that holds it must be looked at.
  const bool lost = !(level.diagonal[column] > 0);
  const double scale = lost ? 0 : 1 / std::sqrt(level.diagonal[column]);
  const double amount = level.z[column] * scale;
  pivot.rss = lost ? -1 : level.rss - amount * amount;
  for (Index k = 0; k < column; k += kWidth) {
    const Vec a = simd::load(level.g[column] + k) * scale;
    simd::store(&pivot.a[k], a);
    simd::store(&pivot.diagonal[k], simd::load(&level.diagonal[k]) - a * a);
    simd::store(&pivot.z[k], simd::load(&level.z[k]) - a * amount);
  }
}

void Enumerator::aim(Pivot& pivot, Index count) const {
  const double fall = pivot.rss - worker_.limit(size_);
  const double scale = fall > 0 ? 1 / std::sqrt(fall) : 0;
  const double keep = fall > 0 ? 1 : 0;
  for (Index k = 0; k < count; k += kWidth) {
    const Vec w = simd::load(&pivot.z[k]) * scale;
    simd::store(&pivot.w[k], w);
    simd::store(&pivot.margin[k], keep * simd::max(simd::load(&pivot.diagonal[k]) - w * w, Vec{}));
  }
}

void Enumerator::look_closer(const Pivot& pivot, const double* row, Index j) {
  for (Index k = 0; k < j; ++k) {
    if (worker_.limit(size_) < 0) return;
    if (may_reach(pivot.rss - worker_.limit(size_), {pivot.diagonal[j], pivot.z[j]},
                  {pivot.diagonal[k], pivot.z[k]}, row[k] - pivot.a[j] * pivot.a[k])) {
      submit({pivot.column, j, k});
    }
  }
  worker_.spend(20 * j);
}

void Enumerator::test_rows(const Pivot& pivot, const double* rows, Index stride, Index first,
                           Index end) {
  const double* a = pivot.a.data();
  const double* w = pivot.w.data();
  const double* margin = pivot.margin.data();
  // Minus the determinant of columns first + r and k onwards.
  const auto excess = [&](Index r, Index k) {
    const Index j = first + r;
    const Vec entry =
        simd::load(rows + r * stride + k) - a[j] * simd::load(a + k) - w[j] * simd::load(w + k);
    return entry * entry - margin[j] * simd::load(margin + k);
  };
  Vec worst[kRows];
  std::fill_n(worst, kRows, simd::broadcast(-1));
  Index k = 0;
  for (; k + kWidth <= first; k += kWidth) {
    for (Index r = 0; r < kRows; ++r) worst[r] = simd::max(worst[r], excess(r, k));
  }
  for (; k < first + kRows - 1; k += kWidth) {
    for (Index r = 0; r < kRows; ++r) {
      const double below = first + r < end ? static_cast<double>(first + r - k) : 0;
      worst[r] = lane_numbers() < below ? simd::max(worst[r], excess(r, k)) : worst[r];
    }
  }
  if (largest(simd::max(simd::max(worst[0], worst[1]), simd::max(worst[2], worst[3]))) < 0) return;
  for (Index r = 0; r < kRows && first + r < end; ++r) {
    if (largest(worst[r]) >= 0) look_closer(pivot, rows + r * stride, first + r);
  }
}

void Enumerator::singles(const Level& level) {
  for (Index j = 0; j < level.count; ++j) {
    if (may_reach(level.rss - worker_.limit(size_), {level.diagonal[j], level.z[j]})) submit({j});
  }
}

void Enumerator::pairs(const Columns& columns, Index first) {
  Pivot& pivot = pivots_.front();
  if (pivot.a.empty()) pivot_on(columns.level, -1, pivot);
  const Index end = std::min(first + kRows, columns.level.count);
  aim(pivot, end);
  rows_.reshape(kRows, columns.x.stride());
  columns.cross_products(first, rows_[0], rows_.stride());
  test_rows(pivot, rows_[0], rows_.stride(), first, end);
  worker_.spend(kRows * end * (columns.height + 4));
}

void Enumerator::triples(const Level& level, Index first) {
  const Index end = std::min(first + kPivots, level.count);
  for (Index column = first; column < end; ++column) {
    pivot_on(level, column, pivots_[column - first]);
    aim(pivots_[column - first], column);
  }
  for (Index row = 0; row < end - 1 && worker_.limit(size_) >= 0; row += kRows) {
    for (Index column = std::max(first, row + 1); column < end; ++column) {
      test_rows(pivots_[column - first], level.g[row], level.g.stride(), row, column);
    }
    worker_.spend((end - first) * (4 * kRows * row + 100));
  }
}

void Enumerator::subsets(const Level& level, Index additions) {
  if (additions == 3) {
    for (Index first = 0; first < level.count; first += kPivots) triples(level, first);
    return;
  }
  Level& next = levels_[additions - 1];
  next.g.reshape(level.count + kRows, level.count + kRows);
  for (Index column = additions - 1; column < level.count; ++column) {
    Pivot& pivot = pivots_.front();
    pivot_on(level, column, pivot);
    for (Index j = 0; j < column; ++j) {
      add_multiple(next.g[j], level.g[j], -pivot.a[j], pivot.a.data(), j);
    }
    next.count = column;
    next.rss = pivot.rss;
    std::swap(next.diagonal, pivot.diagonal);
    std::swap(next.z, pivot.z);
    chosen_.push_back(column);
    subsets(next, additions - 1);
    chosen_.pop_back();
  }
}

}  // namespace

void enumerate(const Remainder& remainder, Index additions, Worker& worker, int threads) {
  if (worker.limit(remainder.size + additions) < remainder.least_rss()) return;
  Columns columns(remainder, additions);
  Level& level = columns.level;
  worker.spend(8 * level.count * columns.height);
  Enumerator own(remainder, additions, worker);

  // Calls step(enumerator, worker, first) for blocks of columns, the longest work first.
  const auto by_blocks = [&](Index block, const auto& step) {
    const Index count = ceil_div(level.count, block);
    std::atomic<Index> next = count;
    const auto work = [&](Enumerator& enumerator, Worker& by) {
      for (Index index = --next; index >= 0; index = --next) step(enumerator, by, index * block);
    };
    if (threads == 1) return work(own, worker);
    worker.pass().together(threads, [&](Worker& helper) {
      Enumerator enumerator(remainder, additions, helper);
      work(enumerator, helper);
    });
  };

  if (additions == 1) return own.singles(level);
  if (additions == 2) {
    return by_blocks(kRows, [&](Enumerator& e, Worker&, Index first) { e.pairs(columns, first); });
  }
  // Touching hundreds of megabytes takes long enough that the clock must be read on the way.
  level.g = Lines(0, level.count + kRows);
  level.g.reserve(level.count + kRows);
  for (Index rows = 1; rows <= level.count + kRows; ++rows) {
    level.g.grow(rows);
    worker.spend(8 * level.count);
  }
  by_blocks(kRows, [&](Enumerator&, Worker& by, Index first) {
    columns.cross_products(first, level.g[first], level.g.stride());
    by.spend(kRows * first * columns.height);
  });
  if (additions > 3) return own.subsets(level, additions);
  by_blocks(kPivots, [&](Enumerator& e, Worker&, Index first) { e.triples(level, first); });
}

}  // namespace hatmatrix::subsets
