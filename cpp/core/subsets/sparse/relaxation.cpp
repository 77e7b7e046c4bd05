#include "core/subsets/sparse/relaxation.hpp"

#include <numeric>

namespace hatmatrix::subsets::sparse {
namespace {

// A column is let in if its r^2 comes this near to the cut, and let go if it falls this far below.
constexpr double kNear = 0.8;
constexpr double kFar = 0.5;
constexpr Index kMostActive = 1500;
constexpr int kMostSweeps = 60;
constexpr int kMostRounds = 16;

}  // namespace

Relaxation::Relaxation(const Gram& gram, const Doubles& d, const Path& path, const Doubles& open,
                       Worker& worker)
    : gram_(gram), path_(path), open_(open), worker_(worker), d_(d), scales_(d), r_(d.size()) {
  for (double& scale : scales_) scale = 1 / std::sqrt(scale);
}

// Lets go of columns that are closed or idle, and takes in the steps that the path has made since.
void Relaxation::refresh(Active& active) {
  Columns kept;
  for (int i = 0; i < active.count(); ++i) {
    const bool idle = active.u[i] == 0 && active.r[i] * active.r[i] < kFar * active.cut;
    if (open_[active.columns[i]] != 0 && !idle) kept.push_back(i);
  }
  const Index count = std::ssize(kept);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j < count; ++j) active.q[i][j] = active.q[kept[i]][kept[j]];
    active.columns[i] = active.columns[kept[i]];
    active.u[i] = active.u[kept[i]];
  }
  active.columns.resize(count);

  scratch_.assign(padded(count), 0);
  for (; active.depth < path_.depth(); ++active.depth) {
    const double* step = path_.step(active.depth);
    for (Index i = 0; i < count; ++i) {
      scratch_[i] = step[active.columns[i]] * scales_[active.columns[i]];
    }
    for (Index i = 0; i < count; ++i) {
      add_multiple(active.q[i], -scratch_[i], scratch_.data(), count);
    }
  }
  for (Index i = 0; i < count; ++i) {
    active.r[i] = path_.z()[active.columns[i]] * scales_[active.columns[i]];
  }
  for (Index i = 0; i < count; ++i) {
    if (active.u[i] != 0) add_multiple(active.r.data(), -active.u[i], active.q[i], count);
  }
  worker_.spend(6 * count * count);
}

// One sweep. The best shares are min(1, |u_j| / level), so the penalty is the sum of u_j^2 over the
// columns with a whole share, plus the square of the sum of the other |u_j| over the room they
// have.
Relaxation::Values Relaxation::descend(Active& active, Index room) {
  const Index count = active.count();
  double* u = active.u.data();
  double* r = active.r.data();
  std::vector<char>& whole = flags_;
  double sum = 0;
  double left = 0;
  const auto share_out = [&] {
    whole.assign(count, 0);
    sum = 0;
    for (Index i = 0; i < count; ++i) sum += std::abs(u[i]);
    left = static_cast<double>(room);
    for (double before = 0; left != before;) {
      before = left;
      for (Index i = 0; i < count && left > 1; ++i) {
        if (whole[i] != 0 || !(std::abs(u[i]) * left > sum)) continue;
        whole[i] = 1;
        sum = std::max(sum - std::abs(u[i]), 0.0);
        left -= 1;
      }
    }
  };

  share_out();
  for (Index i = 0; i < count; ++i) {
    if (u[i] == 0 && std::abs(r[i]) * left <= sum) continue;
    const double curvature = std::max(active.q[i][i], 0.0);
    const double pull = r[i] + curvature * u[i];
    if (whole[i] != 0) {
      left += 1;
    } else {
      sum = std::max(sum - std::abs(u[i]), 0.0);
    }
    double size = std::max(std::abs(pull) * left - sum, 0.0) / (curvature * left + 1);
    if (size * (left - 1) > sum) {
      size = std::abs(pull) / (curvature + 1);
      left -= 1;
    } else {
      sum += size;
    }
    const double next = std::copysign(size, pull);
    add_multiple(r, u[i] - next, active.q[i], count);
    u[i] = next;
  }
  share_out();

  Values values{-sum * sum / left, 0};
  scratch_.resize(count);
  for (Index i = 0; i < count; ++i) {
    const double z = path_.z()[active.columns[i]] * scales_[active.columns[i]];
    values.reached += u[i] * (z + r[i] - (whole[i] != 0 ? u[i] : 0));
    values.bound += u[i] * (z - r[i]);
    scratch_[i] = r[i] * r[i];
  }
  active.cut = 0;
  if (count >= room) {
    std::ranges::nth_element(scratch_, scratch_.begin() + room - 1, std::greater());
    active.cut = scratch_[room - 1];
  }
  values.bound += std::reduce(scratch_.begin(), scratch_.begin() + std::min(room, count));
  worker_.spend(count * (count + 100));
  return values;
}

// How many columns may be active after a pricing: more where that is a pass over X.
Index Relaxation::next_count(const Active& active, Index room) const {
  return 2 * (active.count() + room) + (gram_.is_stored() ? 4 : 64);
}

double Relaxation::score(Index column) const {
  const double root = (std::abs(r_[column]) + error_) * scales_[column] * open_[column];
  return root * root;
}

// Returns the bound.
double Relaxation::price(const Active& active, Index room) {
  const Problem& problem = worker_.problem();
  const Index length = std::ssize(r_);
  std::vector<std::pair<int, double>> u;
  double magnitude = 1;
  for (Index i = 0; i < active.count(); ++i) {
    const int column = active.columns[i];
    if (active.u[i] == 0) continue;
    u.emplace_back(column, active.u[i] * scales_[column]);
    magnitude += std::abs(u.back().second) * gram_.diagonal()[column];
  }
  const Index operations = problem.rows + std::ssize(u) + path_.depth() + room + 8;
  error_ = 2 * kEpsilon * static_cast<double>(operations) * magnitude;

  // r = z - (G - A'A - D) u, with G's diagonal lowered as the path's is
  combination_.clear();
  for (Index number = 0; number < path_.depth(); ++number) {
    double amount = 0;
    for (const auto& [column, value] : u) amount += path_.step(number)[column] * value;
    combination_.add(-amount, path_.step(number));
  }
  if (gram_.is_stored()) {
    for (const auto& [column, value] : u) combination_.add(value, gram_.matrix()[column]);
  }
  combination_.subtract(r_.data(), path_.z(), length);
  worker_.spend((std::ssize(combination_.lines) + 8) * length);
  for (const auto& [column, value] : u) {
    const double lowered = d_[column] + path_.rounding() * gram_.diagonal()[column];
    r_[column] += (lowered - (gram_.is_stored() ? 0 : problem.unit_ridge(column))) * value;
  }
  const bool rough = !gram_.is_stored() && !u.empty();
  Doubles fitted;
  if (rough) {
    fitted.resize(padded(problem.rows));
    for (const auto& [column, value] : u) {
      add_multiple(fitted.data(), value, problem.column[column], problem.rows);
    }
    scratch_ = r_;
    gram_.subtract_roughly(fitted, r_.data(), worker_);
  }
  const auto sharpen = [&](int column) {
    if (!rough) return;
    r_[column] = scratch_[column] - dot(problem.column[column], fitted.data(), problem.rows);
    worker_.spend(problem.rows);
  };

  quadratic_ = 0;
  for (const auto& [column, value] : u) {
    sharpen(column);
    quadratic_ += value * (path_.z()[column] - r_[column]) + std::abs(value) * error_;
  }
  const double floor = kNear * active.cut;
  contenders_.clear();
  for (Index j = 0; j < length; j += kWidth) {
    const Vec roots =
        (simd::abs(simd::load(&r_[j])) + error_) * simd::load(&scales_[j]) * simd::load(&open_[j]);
    if (!simd::any(roots * roots > floor)) continue;
    for (Index lane = 0; lane < kWidth; ++lane) {
      const double square = roots[lane] * roots[lane];
      if (square > floor) contenders_.emplace_back(square, j + lane);
    }
  }

  // `rest` bounds the scores of the columns that are not contenders.
  double rest = floor;
  const auto keep_best = [&](Index count) {
    if (std::ssize(contenders_) <= count) return;
    std::ranges::nth_element(contenders_, contenders_.begin() + count, std::greater());
    rest = std::max(rest, contenders_[count].first);
    contenders_.resize(count);
  };
  if (rough) {
    // This share of X costs less to read than all its bytes did.
    keep_best(next_count(active, room) + problem.columns / 32);
    for (auto& [square, column] : contenders_) {
      sharpen(column);
      square = score(column);
    }
  }
  keep_best(next_count(active, room));
  std::ranges::sort(contenders_, std::greater());
  double bound = quadratic_;
  for (Index i = 0; i < room; ++i) {
    bound += i < std::ssize(contenders_) ? std::max(contenders_[i].first, rest) : rest;
  }
  return bound;
}

// Lets in the contenders of the last pricing. Returns false if none of them would change u.
bool Relaxation::admit(Active& active, Index room) {
  const Index first = active.count();
  flags_.assign(r_.size(), 0);
  for (const int column : active.columns) flags_[column] = 1;
  const Index most = std::min(next_count(active, room), kMostActive);
  for (const auto& [square, column] : contenders_) {
    if (flags_[column] != 0 || square <= kNear * active.cut || active.count() >= most) continue;
    if (active.count() == first && square <= active.cut) break;
    active.columns.push_back(column);
  }
  const Index count = active.count();
  if (count == first) return false;

  Lines q(count, count);
  for (Index i = 0; i < first; ++i) std::copy_n(active.q[i], first, q[i]);
  gram_.fill(active.columns, first, q, worker_);
  scratch_.assign(padded(count), 0);
  for (Index number = 0; number < path_.depth(); ++number) {
    for (Index i = 0; i < count; ++i) scratch_[i] = path_.step(number)[active.columns[i]];
    for (Index i = first; i < count; ++i) add_multiple(q[i], -scratch_[i], scratch_.data(), i + 1);
  }
  active.u.resize(padded(count));
  active.r.resize(padded(count));
  for (Index i = 0; i < count; ++i) scratch_[i] = scales_[active.columns[i]];
  for (Index i = first; i < count; ++i) {
    for (Index j = 0; j <= i; ++j) q[j][i] = q[i][j] *= scratch_[i] * scratch_[j];
    q[i][i] -= 1;
    active.u[i] = 0;
    active.r[i] = r_[active.columns[i]] * scratch_[i];
  }
  active.q = std::move(q);
  worker_.spend((count - first) * count * (path_.depth() + 8));
  return true;
}

bool Relaxation::rules_out(Active& active, Index room, double fall) {
  // The share of the slack that an unfinished descent may use up.
  constexpr double kLeeway = 0.2;
  refresh(active);
  for (int round = 0; round < kMostRounds; ++round) {
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      const auto [reached, bound] = descend(active, room);
      if (reached >= fall) return false;
      if (bound - reached < kLeeway * (fall - reached)) break;
    }
    if (price(active, room) < fall) return true;
    if (!admit(active, room)) break;
  }
  return false;
}

std::vector<double> Relaxation::most_gains(Active& active, Index room, Index most) {
  constexpr double kCloseEnough = 1e-4;
  refresh(active);
  for (int round = 1;; ++round) {
    Values values{};
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      values = descend(active, room);
      if (values.bound <= values.reached * (1 + kCloseEnough)) break;
    }
    const bool close = price(active, room) <= values.bound * (1 + kCloseEnough);
    if (close || round == kMostRounds || !admit(active, room)) break;
  }
  std::vector<double> scores(r_.size());
  for (Index j = 0; j < std::ssize(scores); ++j) scores[j] = score(j);
  std::ranges::sort(scores, std::greater());
  scores.resize(most);
  std::vector<double> gains{quadratic_};
  for (const double square : scores) gains.push_back((gains.back() + square) * (1 + 2 * kEpsilon));
  return gains;
}

int Relaxation::mainstay(const Active& active) const {
  int best = -1;
  double most = 0;
  for (Index i = 0; i < active.count(); ++i) {
    const double loss = active.u[i] * active.u[i] * (active.q[i][i] + 1);
    if (loss > most) std::tie(best, most) = std::pair(active.columns[i], loss);
  }
  return best;
}

}  // namespace hatmatrix::subsets::sparse
