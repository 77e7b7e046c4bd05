// Views as Eigen's matrices, and the reverse, without a copy.
#pragma once

#include <Eigen/Core>

#include "core/view.hpp"

namespace hatmatrix {

using Mapped = Eigen::Map<Eigen::MatrixXd, 0, Eigen::OuterStride<>>;
using ConstMapped = Eigen::Map<const Eigen::MatrixXd, 0, Eigen::OuterStride<>>;

inline Mapped mapped(MatrixView m) {
  return {m.data, m.rows, m.cols, Eigen::OuterStride<>(m.stride)};
}

inline ConstMapped mapped(ConstMatrixView m) {
  return {m.data, m.rows, m.cols, Eigen::OuterStride<>(m.stride)};
}

template <class Dense>
MatrixView view_of(Eigen::PlainObjectBase<Dense>& m) {
  return {m.data(), m.rows(), m.cols(), m.rows()};
}

}  // namespace hatmatrix
