#include "core/qr/panel.hpp"

#include <algorithm>
#include <cmath>

namespace hatmatrix::qr {
namespace {

using simd::kWidth;
using simd::load;
using simd::prefetch;
using simd::Quad;
using simd::Vec;

constexpr Index kAtOnce = simd::kRegisters / 8;  // columns whose 4 sums each fit in registers
// The vectors of a column that are stored together. Stores that alternate between lines are slower.
constexpr Index kRun = kWidth < Tile::kLine ? 2 : 1;
constexpr Index kStep = kRun * kWidth;

inline void load_run(const double* from, Vec (&run)[kRun]) {
  for (Index v = 0; v < kRun; ++v) {
    run[v] = load(from + v * kWidth);
    simd::keep_in_register(run[v]);
  }
}

inline void store_run(double* to, const Vec (&run)[kRun]) {
  for (Index v = 0; v < kRun; ++v) simd::store(to + v * kWidth, run[v]);
}

// Takes w times the last tail from the columns k and up, and gives column k's products with all.
template <Index k>
void advance(const Panel& panel, double* columns, Index stride, const Quad& w, Quad& dots,
             const char* span) {
  Vec sums[kPanel] = {};
  Vec multiples[kPanel];
  for (Index c = 0; c < kPanel; ++c) multiples[c] = simd::broadcast(w[c]);
  for (Index i = panel.begin, end = panel.end; i < end; i += kWidth) {
    prefetch(span, i);
    Vec a[kPanel];
    for (Index c = 0; c < kPanel; ++c) a[c] = load(columns + c * stride + i);
    if constexpr (k > 0) {
      for (Index c = k; c < kPanel; ++c) {
        a[c] -= a[k - 1] * multiples[c];
        simd::store(columns + c * stride + i, a[c]);
      }
    }
    for (Index c = 0; c < kPanel; ++c) sums[c] += a[k] * a[c];
  }
  simd::sum_each(sums[0], sums[1], sums[2], sums[3], dots);
}

// Scales u by a power of two to a length near 1, and returns the factor.
double normalise(double* head, double* tail, Index rows) {
  const double size = std::max(simd::length(head, kPanel), simd::length(tail, rows));
  const double unit = simd::unit_for(size);
  for (Index i = 0; i < kPanel; ++i) head[i] *= unit;
  for (Index i = 0; i < rows; ++i) tail[i] *= unit;
  return unit;
}

// Finds reflector k. `w` comes in as the last reflector's multiples and leaves as this one's.
template <Index k>
void eliminate(Panel& panel, Square& top, MatrixView columns, Quad& w, Lookahead& ahead) {
  Quad dots;
  advance<k>(panel, columns.data, columns.stride, w, dots, ahead.next(columns.data));
  w = Quad{};
  double* const head = panel.head[k];
  for (Index i = k; i < kPanel; ++i) head[i] = top.row[i][k];
  const auto squares_below = [&] {
    double squares = dots[k];
    for (Index i = k + 1; i < kPanel; ++i) squares += head[i] * head[i];
    return squares;
  };
  double unit = 1;
  // Within these bounds, u'a stays in range for any column between 1e-270 and 1e270.
  if (const double all = squares_below() + head[k] * head[k]; all < 1e-60 || all > 1e60) {
    unit = normalise(head, &columns(panel.begin, k), panel.end - panel.begin);
    if (unit != 1)
      advance<k>(panel, columns.data, columns.stride, w, dots, ahead.next(columns.data));
  }
  const double below = squares_below();
  if (below == 0) return;

  const double length = std::copysign(std::sqrt(below + head[k] * head[k]), head[k]);
  head[k] += length;
  panel.scale[k] = 1 / (length * head[k]);
  panel.reflects = true;
  Quad products = dots;
  for (Index i = k; i < kPanel; ++i) products += head[i] * top.row[i];
  for (Index c = k + 1; c < kPanel; ++c) w[c] = products[c] * panel.scale[k];
  for (Index i = k; i < kPanel; ++i) {
    top.row[i] -= head[i] * w;
    top.row[i][k] = i == k ? -length / unit : 0;
  }
  for (Index j = 0; j < k; ++j) {
    double overlap = dots[j];
    for (Index i = k; i < kPanel; ++i) overlap += head[i] * panel.head[j][i];
    panel.overlap[k][j] = panel.overlap[j][k] = overlap;
  }
}

template <bool kForward>
void apply(const Panel& panel, const double* tails, Square& top, double* columns, Index stride,
           const char* span) {
  const Index begin = panel.begin;
  const Index end = panel.end;
  // A few tails at a time, since they come from the second-level cache and the columns do not.
  Vec sums[kPanel][kPanel];
#pragma GCC unroll 2
  for (Index first = 0; first < kPanel; first += kAtOnce) {
    Vec part[kAtOnce][kPanel] = {};
    for (Index i = begin; i < end; i += kWidth) {
      if (first == 0) prefetch(span, i);
      Vec u[kAtOnce];
      for (Index k = 0; k < kAtOnce; ++k) u[k] = load(tails + (first + k) * stride + i);
      for (Index c = 0; c < kPanel; ++c) {
        Vec a = load(columns + c * stride + i);
        simd::keep_in_register(a);
        for (Index k = 0; k < kAtOnce; ++k) part[k][c] += u[k] * a;
      }
    }
    for (Index k = 0; k < kAtOnce; ++k) {
      for (Index c = 0; c < kPanel; ++c) sums[first + k][c] = part[k][c];
    }
  }

  Quad w[kPanel];
#pragma GCC unroll 4
  for (Index turn = 0; turn < kPanel; ++turn) {
    const Index k = kForward ? turn : kPanel - 1 - turn;
    Quad of_head{};
    for (Index i = k; i < kPanel; ++i) of_head += panel.head[k][i] * top.row[i];
    simd::sum_each(sums[k][0], sums[k][1], sums[k][2], sums[k][3], w[k]);
    w[k] += of_head;
    for (Index earlier = 0; earlier < turn; ++earlier) {
      const Index j = kForward ? earlier : kPanel - 1 - earlier;
      w[k] -= panel.overlap[k][j] * w[j];
    }
    w[k] *= panel.scale[k];
  }

#pragma GCC unroll 2
  for (Index first = 0; first < kPanel; first += kAtOnce) {
    Vec multiples[kPanel][kAtOnce];
    for (Index k = 0; k < kPanel; ++k) {
      for (Index c = 0; c < kAtOnce; ++c) multiples[k][c] = simd::broadcast(w[k][first + c]);
    }
    for (Index i = begin; i < end; i += kStep) {
      Vec a[kAtOnce][kRun];
      for (Index c = 0; c < kAtOnce; ++c) load_run(columns + (first + c) * stride + i, a[c]);
#pragma GCC unroll 4
      for (Index k = 0; k < kPanel; ++k) {
        Vec u[kRun];
        load_run(tails + k * stride + i, u);
        for (Index c = 0; c < kAtOnce; ++c) {
          for (Index v = 0; v < kRun; ++v) a[c][v] -= u[v] * multiples[k][c];
        }
      }
      for (Index c = 0; c < kAtOnce; ++c) store_run(columns + (first + c) * stride + i, a[c]);
    }
  }
  for (Index k = 0; k < kPanel; ++k) {
    for (Index i = k; i < kPanel; ++i) top.row[i] -= panel.head[k][i] * w[k];
  }
}

}  // namespace

void factor(Panel& panel, Square& top, MatrixView columns, Index begin, Lookahead& ahead) {
  panel = {};
  panel.begin = begin / kStep * kStep;
  // Leaving out the zeros at the bottom makes a merge of triangles three times cheaper.
  for (panel.end = columns.rows; panel.end > panel.begin; panel.end -= kStep) {
    simd::Mask filled{};
    for (Index i = panel.end - kStep; i < panel.end; i += kWidth) {
      for (Index c = 0; c < kPanel; ++c) filled |= load(&columns(i, c)) != 0;
    }
    if (simd::any(filled)) break;
  }
  Quad w{};
  eliminate<0>(panel, top, columns, w, ahead);
  if (columns.cols > 1) eliminate<1>(panel, top, columns, w, ahead);
  if (columns.cols > 2) eliminate<2>(panel, top, columns, w, ahead);
  if (columns.cols > 3) eliminate<3>(panel, top, columns, w, ahead);
}

void reflect(const Panel& panel, const double* tails, Square& top, double* columns, Index stride,
             Lookahead& ahead) {
  if (panel.reflects) apply<true>(panel, tails, top, columns, stride, ahead.next(tails));
}

void reflect_back(const Panel& panel, const double* tails, Square& top, double* columns,
                  Index stride) {
  const auto* idle = reinterpret_cast<const char*>(tails);
  if (panel.reflects) apply<false>(panel, tails, top, columns, stride, idle);
}

}  // namespace hatmatrix::qr
