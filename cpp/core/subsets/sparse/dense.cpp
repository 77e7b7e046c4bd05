#include "core/subsets/sparse/dense.hpp"

#include <Eigen/Cholesky>
#include <random>

#include "core/mapped.hpp"

namespace hatmatrix::subsets::sparse {
namespace {

constexpr Index kTile = 128;

Mapped square(Lines& lines, Index count) {
  return mapped(MatrixView{lines[0], count, count, lines.stride()});
}

// Calls task(first, width, pace) for the tiles from `from` to `count`.
void by_tiles(Index from, Index count, Watch& watch,
              const std::function<void(Index, Index, Pace&)>& task) {
  // Stopped is held back until all threads are done, so that it cannot hide a Ctrl-C.
  Runner& runner = watch.runner();
  std::atomic<bool> stopped = false;
  runner.for_each(ceil_div(count - from, kTile), runner.threads(), [&](Index tile, int worker) {
    const Index first = from + tile * kTile;
    Pace pace(watch, worker);
    try {
      if (!stopped) task(first, std::min(kTile, count - first), pace);
    } catch (const Stopped&) {
      stopped = true;
    }
  });
  if (stopped) throw Stopped();
}

// Whether the tridiagonal matrix has an eigenvalue above `level`.
bool exceeds(const std::vector<double>& diagonal, const std::vector<double>& beside, double level) {
  double pivot = 1;
  for (Index i = 0; i < std::ssize(diagonal); ++i) {
    pivot = level - diagonal[i] - beside[i] * beside[i] / pivot;
    if (!(pivot > 0)) return true;
  }
  return false;
}

}  // namespace

Lines cross_products(const Problem& problem, Watch& watch) {
  const Index count = problem.columns;
  const ConstMapped x =
      mapped(ConstMatrixView{problem.column[0], problem.rows, count, problem.column.stride()});
  Lines lines = blank_square(count, watch);
  Mapped g = square(lines, count);
  by_tiles(0, count, watch, [&](Index first, Index width, Pace& pace) {
    const auto heights = problem.height.begin() + first;
    const Index height = *std::max_element(heights, heights + width);
    for (Index other = first; other < count; other += 2 * kTile) {
      const Index length = std::min(2 * kTile, count - other);
      g.block(other, first, length, width).noalias() =
          x.block(0, other, height, length).transpose() * x.block(0, first, height, width);
      for (Index j = other; j < other + length; ++j) {
        for (Index i = first; i < std::min(j, first + width); ++i) g(i, j) = g(j, i);
      }
      pace.spend(length * width * (height + 1));
    }
  });
  return lines;
}

Lines blank_square(Index count, Watch& watch) {
  // Touching hundreds of megabytes takes long enough that the clock must be read on the way.
  Pace pace(watch, 0);
  Lines lines(0, count);
  lines.reserve(count);
  for (Index line = 1; line <= count; ++line) {
    lines.grow(line);
    pace.spend(count);
  }
  return lines;
}

bool factor(Lines& matrix, Index count, Watch& watch) {
  Mapped a = square(matrix, count);
  for (Index step = 0; step < count; step += kTile) {
    const Index depth = std::min(kTile, count - step);
    Eigen::Ref<Eigen::MatrixXd> corner = a.block(step, step, depth, depth);
    if (Eigen::LLT<Eigen::Ref<Eigen::MatrixXd>>(corner).info() != Eigen::Success) return false;
    by_tiles(step + depth, count, watch, [&](Index first, Index width, Pace& pace) {
      corner.transpose().triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(
          a.block(first, step, width, depth));
      pace.spend(width * depth * depth);
    });
    by_tiles(step + depth, count, watch, [&](Index first, Index width, Pace& pace) {
      const Index length = count - first;
      a.block(first, first, length, width).noalias() -=
          a.block(first, step, length, depth) * a.block(first, step, width, depth).transpose();
      pace.spend(length * width * depth);
    });
  }
  return a.diagonal().allFinite();
}

std::vector<double> inverse_diagonal(const Lines& factor, Index count, Watch& watch) {
  const ConstMapped l = mapped(ConstMatrixView{factor[0], count, count, factor.stride()});
  std::vector<double> diagonal(count);
  by_tiles(0, count, watch, [&](Index first, Index width, Pace& pace) {
    Eigen::MatrixXd columns = Eigen::MatrixXd::Identity(count - first, width);
    for (Index step = first; step < count; step += kTile) {
      const Index depth = std::min(kTile, count - step);
      const Index below = count - step - depth;
      auto solved = columns.middleRows(step - first, depth);
      l.block(step, step, depth, depth).triangularView<Eigen::Lower>().solveInPlace(solved);
      columns.bottomRows(below).noalias() -= l.block(step + depth, step, below, depth) * solved;
      pace.spend((below + depth) * depth * width);
    }
    for (Index j = 0; j < width; ++j) diagonal[first + j] = columns.col(j).squaredNorm();
  });
  return diagonal;
}

// By Lanczos's recurrence. Its loss of orthogonality only repeats eigenvalues that it has found.
double largest_eigenvalue(const Lines& factor, const std::vector<double>& weights, Watch& watch) {
  constexpr int kSteps = 24;
  const Index count = std::ssize(weights);
  Pace pace(watch, 0);
  const Eigen::VectorXd roots = Eigen::VectorXd::Map(weights.data(), count).cwiseSqrt();
  Eigen::VectorXd previous = Eigen::VectorXd::Zero(count);
  Eigen::VectorXd current(count);
  std::minstd_rand random;
  for (double& entry : current) entry = static_cast<double>(random() % 2001) - 1000.5;
  current.normalize();

  std::vector<double> diagonal;
  std::vector<double> beside{0};
  double high = 0;
  for (int step = 0; step < kSteps; ++step) {
    Eigen::VectorXd next = roots.cwiseProduct(current);
    double* x = next.data();
    for (Index j = 0; j < count; ++j) {
      x[j] /= factor[j][j];
      simd::add_multiple(x + j + 1, -x[j], factor[j] + j + 1, count - j - 1);
      pace.spend(count);
    }
    for (Index j = count - 1; j >= 0; --j) {
      x[j] = (x[j] - simd::dot(x + j + 1, factor[j] + j + 1, count - j - 1)) / factor[j][j];
    }
    next = roots.cwiseProduct(next);
    diagonal.push_back(next.dot(current));
    next -= diagonal.back() * current + beside.back() * previous;
    high = std::max(high, diagonal.back() + beside.back() + next.norm());
    beside.push_back(next.norm());
    if (!(beside.back() > 1e-8 * high)) break;
    previous = std::exchange(current, next / beside.back());
  }
  double low = 0;
  for (int halving = 0; halving < 20; ++halving) {
    const double middle = (low + high) / 2;
    (exceeds(diagonal, beside, middle) ? low : high) = middle;
  }
  return high;
}

}  // namespace hatmatrix::subsets::sparse
