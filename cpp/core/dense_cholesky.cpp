#include "core/dense_cholesky.hpp"

#include <Eigen/Cholesky>
#include <algorithm>

#include "core/mapped.hpp"

namespace hatmatrix {
namespace {

constexpr Index kPanel = 96;
constexpr Index kStrip = 192;

// Calls task(first, count) for strips of `size` rows, on threads if a panel's products are many.
template <class Task>
void for_each_strip(Index size, Runner& runner, const Task& task) {
  runner.for_each(ceil_div(size, kStrip), runner.threads_for(0.25 * size * size * kPanel),
                  [&](Index at, int) { task(at * kStrip, std::min(kStrip, size - at * kStrip)); });
}

}  // namespace

bool factorise_dense(MatrixView matrix, Runner& runner) {
  Mapped a = mapped(matrix);
  for (Index start = 0; start < a.rows(); start += kPanel) {
    const Index width = std::min(kPanel, a.rows() - start);
    const Index rest = a.rows() - start - width;
    Eigen::Ref<Eigen::MatrixXd> corner = a.block(start, start, width, width);
    if (Eigen::LLT<Eigen::Ref<Eigen::MatrixXd>>(corner).info() != Eigen::Success) return false;
    auto panel = a.block(start + width, start, rest, width);
    auto later = a.bottomRightCorner(rest, rest);
    for_each_strip(rest, runner, [&](Index first, Index count) {
      corner.transpose().triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(
          panel.middleRows(first, count));
    });
    for_each_strip(rest, runner, [&](Index first, Index count) {
      const auto own = panel.middleRows(first, count);
      const Index below = rest - first - count;
      later.block(first, first, count, count).selfadjointView<Eigen::Lower>().rankUpdate(own, -1);
      later.block(first + count, first, below, count).noalias() -=
          panel.bottomRows(below) * own.transpose();
    });
  }
  return true;
}

void solve_dense(ConstMatrixView factor, MatrixView sides) {
  const ConstMapped lower = mapped(factor);
  lower.transpose().triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(mapped(sides));
  lower.triangularView<Eigen::Lower>().solveInPlace<Eigen::OnTheRight>(mapped(sides));
}

// From the last panel back. With S for the inverse and Y = L21 inv(L11),
// S21 = -S22 Y and S11 = inv(L11 L11') - Y' S21.
void invert_dense(MatrixView factor, Runner& runner) {
  Mapped a = mapped(factor);
  for (Index start = (a.rows() - 1) / kPanel * kPanel; start >= 0; start -= kPanel) {
    const Index width = std::min(kPanel, a.rows() - start);
    const Index rest = a.rows() - start - width;
    auto corner = a.block(start, start, width, width);
    auto panel = a.block(start + width, start, rest, width);
    Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(width, width);
    corner.triangularView<Eigen::Lower>().solveInPlace<Eigen::OnTheRight>(inverse);
    const Eigen::MatrixXd y = -panel * inverse;
    for_each_strip(rest, runner, [&](Index first, Index count) {
      auto own = panel.middleRows(first, count);
      own.noalias() = a.block(start + width + first, start + width, count, rest) * y;
    });
    a.block(start, start + width, width, rest) = panel.transpose();
    corner.noalias() = inverse.transpose() * inverse;
    corner.noalias() += y.transpose() * panel;
  }
}

}  // namespace hatmatrix
