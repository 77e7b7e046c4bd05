#include "core/likelihood/newton_step.hpp"

#include "core/mapped.hpp"
#include "core/qr/reduction.hpp"
#include "core/rows/passes.hpp"
#include "core/simd.hpp"

namespace hatmatrix::newton {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr Index kPanel = 64;  // columns of the inverse that are solved for at once

}  // namespace

void invert_within(ConstMatrixView r, ConstMatrixView space, MatrixView inverse, Runner& runner) {
  const Index size = space.cols;
  if (size == 0) return;
  MatrixXd moved(r.rows, size);
  rows::multiply(Table::of(r), nullptr, space, view_of(moved), runner);
  MatrixXd reduced = MatrixXd::Zero(size, size);
  const MatrixView top{reduced.data(), std::min(r.rows, size), size, size};
  qr::triangulate(Table::of(view_of(moved)), nullptr, nullptr, top, runner);

  for (Index j = 0; j < size; ++j) {
    // A direction whose rows are all fitted to the last digit gets a vast variance, not an error.
    const double largest = std::max(reduced.col(j).lpNorm<Eigen::Infinity>(), 1e-50);
    reduced(j, j) = std::max(reduced(j, j), 1e-15 * largest);
    inverse(j, j) = 1;
  }
  for (Index first = 0; first < size; first += kPanel) {
    const Index end = std::min(first + kPanel, size);
    auto panel = mapped(inverse).block(0, first, end, end - first);
    reduced.topLeftCorner(end, end).triangularView<Eigen::Upper>().solveInPlace(panel);
  }
}

StepSizes step_within(ConstMatrixView r, const double* gradient, ConstMatrixView space,
                      MatrixView root, double* step, Runner& runner) {
  Eigen::Map<VectorXd> move(step, space.rows);
  move.setZero();
  if (space.cols == 0) return {0, 0};
  MatrixXd inverse = MatrixXd::Zero(space.cols, space.cols);
  invert_within(r, space, view_of(inverse), runner);
  rows::multiply(Table::of(space), nullptr, view_of(inverse), root, runner);

  const Eigen::Map<const VectorXd> slope(gradient, space.rows);
  const VectorXd along = mapped(space).transpose().lazyProduct(slope);
  const VectorXd effects = inverse.transpose().lazyProduct(along);
  const VectorXd within = inverse * effects;
  move = mapped(root) * effects;
  return {simd::length(effects.data(), space.cols), simd::length(within.data(), space.cols)};
}

}  // namespace hatmatrix::newton
