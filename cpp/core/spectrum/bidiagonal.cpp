// Without its middle row, the matrix falls into two halves, which are solved alone. In the basis of
// their vectors, and with that row as z, the cross-products of the whole are diag(d) + z z'. The
// eigenvalues of that are the roots of f(x) = 1 + sum z_i^2 / (d_i - x), one after each pole d_i,
// and its eigenvectors are z / (d - x). Those are orthogonal only if z is made to fit the roots as
// they were computed (Gu and Eisenstat), and if each root is kept as an offset from its nearest
// pole. Squares are never summed, so the small singular values keep their digits.
#include "core/spectrum/bidiagonal.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/spectrum/strip.hpp"

namespace hatmatrix::spectrum {
namespace {

using simd::kWidth;
using simd::Mask;
using simd::Vec;

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kNegligible = 1e-40;  // whatever stands beside it, so that no square underflows
// Halving alone would come to any root that `deflate` lets through in fewer steps than this.
constexpr int kMostSteps = 200;
// Up to this size a half is one thread's work. Larger ones are shared out, and hear Ctrl-C.
constexpr Index kMostForOneThread = 256;

Vec square_root(Vec squares) {
  Vec roots{};
  for (Index lane = 0; lane < kWidth; ++lane) roots[lane] = std::sqrt(squares[lane]);
  return roots;
}

// One of the halves' squared values, and the root that it becomes.
struct Pole {
  double value;
  double weight;  // z, or 0 if the value is an eigenvalue as it stands
  Index place;    // among the eigenvectors of the two halves
  double origin = value;
  double offset = 0;

  double root() const { return origin + offset; }
};

struct Rotation {
  Index emptied;
  Index filled;
  double cosine;
  double sine;
};

// f, and the slopes of its terms from the poles below and above the point.
struct Evaluation {
  Vec value = simd::broadcast(1);
  Vec size = simd::broadcast(1);  // of what `value` is a sum of
  Vec slope_below{};
  Vec slope_above{};
};

// The eigenproblem of diag(d) + z z'.
class RankOneUpdate {
 public:
  RankOneUpdate(std::vector<Pole> ascending, double squared_length, Runner& runner)
      : poles_(std::move(ascending)), squared_length_(squared_length) {
    deflate();
    const Index groups = ceil_div(live_, kWidth);
    const int workers = runner.threads_for(100.0 * live_ * live_);
    runner.for_each(groups, workers, [&](Index group, int) { find_roots(group * kWidth); });
    for (Index first = 0; first < live_; first += kWidth) refit_weights(first);
  }

  const std::vector<Pole>& poles() const { return poles_; }

  // The eigenvectors of up to a strip of the poles, in the basis of the halves' eigenvectors.
  void vectors(std::span<const Pole* const> chosen, Strip& strip) const {
    std::ranges::fill(strip, StripRow{});
    for (Index v = 0; v * kWidth < std::ssize(chosen); ++v) {
      const Index lanes = std::min(kWidth, std::ssize(chosen) - v * kWidth);
      // Lanes without a root divide by infinity, and so get zeros.
      Vec origin = simd::broadcast(std::numeric_limits<double>::infinity());
      Vec offset{};
      for (Index lane = 0; lane < lanes; ++lane) {
        const Pole& pole = *chosen[v * kWidth + lane];
        if (pole.offset == 0) continue;
        origin[lane] = pole.origin;
        offset[lane] = pole.offset;
      }
      Vec squares{};
      for (const Pole& pole : live()) {
        const Vec entry = pole.weight / ((pole.value - origin) - offset);
        strip[pole.place][v] = entry;
        squares += entry * entry;
      }
      const Vec factor = 1 / square_root(squares > 0 ? squares : simd::broadcast(1));
      for (const Pole& pole : live()) strip[pole.place][v] *= factor;
      for (Index lane = 0; lane < lanes; ++lane) {
        if (offset[lane] == 0) strip[chosen[v * kWidth + lane]->place][v][lane] = 1;
      }
      for (auto turn = rotations_.rbegin(); turn != rotations_.rend(); ++turn) {
        const Vec emptied = strip[turn->emptied][v];
        const Vec filled = strip[turn->filled][v];
        strip[turn->emptied][v] = turn->cosine * emptied + turn->sine * filled;
        strip[turn->filled][v] = turn->cosine * filled - turn->sine * emptied;
      }
    }
  }

 private:
  std::span<const Pole> live() const { return std::span(poles_).first(live_); }

  // Sets aside the poles of negligible weight, and rotates all the weight of two that nearly
  // coincide on to one. The live ones come first, and are then distinct.
  void deflate() {
    const double size = std::sqrt(std::max(squared_length_, poles_.back().value));
    const double negligible = std::max(kEpsilon * size, kNegligible);
    Pole* previous = nullptr;
    for (Pole& pole : poles_) {
      if (std::abs(pole.weight) <= negligible) {
        pole.weight = 0;
        continue;
      }
      if (previous != nullptr) {
        const double gap = pole.value - previous->value;
        const double squares = pole.weight * pole.weight + previous->weight * previous->weight;
        const double apart = std::sqrt(pole.value) - std::sqrt(previous->value);
        if (std::abs(apart * pole.weight * previous->weight) <= negligible * squares) {
          const double both = std::sqrt(squares);
          const double sine = previous->weight / both;
          const double cosine = pole.weight / both;
          rotations_.push_back({previous->place, pole.place, cosine, sine});
          // Both are built up from the smaller, which a difference from the larger would swamp.
          pole = {previous->value + gap * cosine * cosine, both, pole.place};
          *previous = {previous->value + gap * sine * sine, 0, previous->place};
        }
      }
      previous = &pole;
    }
    const auto is_live = [](const Pole& pole) { return pole.weight != 0; };
    live_ = std::stable_partition(poles_.begin(), poles_.end(), is_live) - poles_.begin();
  }

  // At origin + offset, where the lanes lie after the poles from `first` on.
  Evaluation evaluate(Index first, Vec origin, Vec offset) const {
    Vec below{};
    Vec above{};
    Evaluation at;
    const auto ratio = [&](Index i) {
      return poles_[i].weight / ((poles_[i].value - origin) - offset);
    };
    // Each side is summed from its far end, where the terms are small.
    const Index end = std::min(first + kWidth, live_);
    for (Index i = 0; i < first; ++i) {
      const Vec own = ratio(i);
      below += own * poles_[i].weight;
      at.slope_below += own * own;
    }
    for (Index i = live_ - 1; i >= end; --i) {
      const Vec own = ratio(i);
      above += own * poles_[i].weight;
      at.slope_above += own * own;
    }
    for (Index i = first; i < end; ++i) {
      const Vec own = ratio(i);
      const Vec term = own * poles_[i].weight;
      below += term < 0 ? term : Vec{};
      above += term < 0 ? Vec{} : term;
      at.slope_below += term < 0 ? own * own : Vec{};
      at.slope_above += term < 0 ? Vec{} : own * own;
    }
    at.value += below + above;
    at.size += above - below;
    return at;
  }

  // A root in each lane. Each step solves a function with only the two poles round the root, which
  // has the value of f and the slope from each side (Li's "middle way").
  void find_roots(Index first) {
    Vec lower{};
    Vec upper{};
    Vec gap{};
    Mask is_last{};
    for (Index lane = 0; lane < kWidth; ++lane) {
      const Index i = std::min(first + lane, live_ - 1);
      is_last[lane] = i == live_ - 1 ? -1 : 0;
      lower[lane] = poles_[i].value;
      upper[lane] = poles_[std::min(i + 1, live_ - 1)].value;
      // The last root is within |z|^2 of its pole.
      gap[lane] = i == live_ - 1 ? 4 * squared_length_ : upper[lane] - lower[lane];
    }
    Evaluation at = evaluate(first, lower, gap / 2);
    const Mask from_lower = (at.value >= 0) | is_last;
    const Vec origin = from_lower ? lower : upper;
    const Vec pole_below = from_lower ? Vec{} : -gap;
    const Vec pole_above = from_lower ? gap : Vec{};
    Vec offset = (pole_below + pole_above) / 2;
    Vec least = pole_below;
    Vec most = pole_above;
    Mask open = gap > 0;
    for (int step = 0; step < kMostSteps; ++step) {
      open &= simd::abs(at.value) > 4 * kEpsilon * at.size;
      least = at.value < 0 ? offset : least;
      most = at.value < 0 ? most : offset;
      const Vec to_below = pole_below - offset;
      const Vec to_above = pole_above - offset;
      const Vec below = at.slope_below * to_below * to_below;
      const Vec above = at.slope_above * to_above * to_above;
      const Vec level = at.value - at.slope_below * to_below - at.slope_above * to_above;
      // level + below / (pole_below - x) + above / (pole_above - x) = 0 is a quadratic in x.
      const Vec linear = level * (pole_below + pole_above) + below + above;
      const Vec constant = below * pole_above + above * pole_below;
      const Vec tilt = level * gap - below + above;
      const Vec radical = square_root(tilt * tilt + 4 * below * above);
      const Vec next = (linear > 0 ? 2 * constant : linear - radical) /
                       (linear > 0 ? linear + radical : 2 * level);
      // The error after a step is about the square of the step.
      const Mask is_final = simd::abs(next - offset) <= 1e-8 * simd::abs(offset);
      const Mask is_usable = is_final | ((next > least) & (next < most));
      offset = open ? (is_usable ? next : (least + most) / 2) : offset;
      open &= ~is_final;
      if (!simd::any(open)) break;
      at = evaluate(first, origin, offset);
    }
    for (Index lane = 0; lane < std::min(kWidth, live_ - first); ++lane) {
      poles_[first + lane].origin = origin[lane];
      poles_[first + lane].offset = offset[lane];
    }
  }

  // z_i^2 is the product of (root - d_i) over that of (d - d_i) for the other poles.
  void refit_weights(Index first) {
    Vec own{};
    for (Index lane = 0; lane < kWidth; ++lane) {
      own[lane] = poles_[std::min(first + lane, live_ - 1)].value;
    }
    Vec squares = simd::broadcast(1);
    for (const Pole& pole : live()) {
      const Vec apart = pole.value - own;
      squares *= ((pole.origin - own) + pole.offset) / (apart == 0 ? simd::broadcast(1) : apart);
    }
    for (Index lane = 0; lane < std::min(kWidth, live_ - first); ++lane) {
      double& weight = poles_[first + lane].weight;
      weight = std::copysign(std::sqrt(squares[lane]), weight);
    }
  }

  std::vector<Pole> poles_;
  double squared_length_;  // of z
  Index live_ = 0;
  std::vector<Rotation> rotations_;
};

Singular with_room_for(Index size) {
  const Index stride = round_up(size, kStrip);
  return {std::vector<double>(size), AlignedVector<double>(round_up(size, kLines) * stride),
          stride};
}

// Writes half.vectors times a strip to rows that start `stride` apart.
void multiply(const Singular& half, const StripRow* strip, double* to, Index stride) {
  for (Index i = 0; i < half.size(); i += kLines) {
    const auto rows = lines_times(half.row(i), half.stride, strip, half.size());
    for (Index l = 0; l < std::min(kLines, half.size() - i); ++l) {
      for (Index v = 0; v < kVectors; ++v) {
        simd::store(to + (i + l) * stride + v * kWidth, rows[l][v]);
      }
    }
  }
}

Singular merge(const Singular& top, const Singular& bottom, BandRow link, Runner& runner) {
  const Index size = top.size() + bottom.size();
  std::vector<Pole> poles;
  poles.reserve(size);
  for (Index j = 0; j < top.size(); ++j) {
    poles.push_back({top.squares[j], link.before * top.row(top.size() - 1)[j], j});
  }
  for (Index j = 0; j < bottom.size(); ++j) {
    poles.push_back({bottom.squares[j], link.own * bottom.row(0)[j], top.size() + j});
  }
  std::ranges::inplace_merge(poles, poles.begin() + top.size(), {}, &Pole::value);
  const RankOneUpdate update(std::move(poles), link.before * link.before + link.own * link.own,
                             runner);

  std::vector<const Pole*> order(size);
  std::iota(order.begin(), order.end(), update.poles().data());
  std::ranges::sort(order, {}, &Pole::root);
  Singular whole = with_room_for(size);
  std::ranges::transform(order, whole.squares.begin(), &Pole::root);
  const int workers = runner.threads_for(1.0 * size * size * size);
  runner.for_each(ceil_div(size, kStrip), workers, [&](Index task, int) {
    const Index first = task * kStrip;
    Strip strip(size);
    update.vectors(std::span(order).subspan(first, std::min(kStrip, size - first)), strip);
    double* const to = whole.vectors.data() + first;
    multiply(top, strip.data(), to, whole.stride);
    multiply(bottom, strip.data() + top.size(), to + top.size() * whole.stride, whole.stride);
  });
  return whole;
}

// The columns from `first` to `end`, without the rows that join them to others.
Singular solve(std::span<const BandRow> rows, Index first, Index end, Runner& runner) {
  const Index size = end - first;
  if (size == 1) {
    const double above = first == 0 ? rows.front().own : 0;
    const double below = end + 1 == std::ssize(rows) ? rows.back().before : 0;
    Singular single = with_room_for(1);
    single.squares[0] = above * above + below * below;
    single.vectors[0] = 1;
    return single;
  }
  const Index cut = first + size / 2;
  Singular halves[2];
  const auto solve_half = [&](Index half, Runner& own) {
    halves[half] = half == 0 ? solve(rows, first, cut, own) : solve(rows, cut, end, own);
  };
  if (size / 2 > kMostForOneThread || runner.threads() == 1) {
    solve_half(0, runner);
    solve_half(1, runner);
  } else {
    runner.for_each(2, runner.threads_for(200.0 * size * size), [&](Index half, int) {
      Runner alone(1);
      solve_half(half, alone);
    });
  }
  return merge(halves[0], halves[1], rows[cut], runner);
}

}  // namespace

Singular solve_bidiagonal(std::span<const BandRow> rows, Runner& runner) {
  return solve(rows, 0, std::ssize(rows) - 1, runner);
}

}  // namespace hatmatrix::spectrum
