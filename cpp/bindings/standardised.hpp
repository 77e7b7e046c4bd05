// A standardised matrix as Python hands it over: (x, centre, row_factor, column_factor).
#pragma once

#include <tuple>

#include "bindings/convert.hpp"
#include "core/pls/standardised.hpp"

namespace hatmatrix::bindings {

using StandardisedParts = std::tuple<py::array, Matrix, Matrix, Matrix>;

// Borrows from `parts`. Rows or columns of x must be contiguous, for it is never copied.
inline pls::Standardised standardised(const StandardisedParts& parts) {
  const auto& [x, centre, row_factor, column_factor] = parts;
  constexpr auto kItem = static_cast<Index>(sizeof(double));
  require(x.ndim() == 2 && x.dtype().equal(py::dtype::of<double>()) &&
              (x.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) != 0,
          "x must be an aligned float64 matrix");
  require(x.size() > 0, "x must not be empty");
  require(centre.size() == x.shape(1) && column_factor.size() == x.shape(1) &&
              row_factor.size() == x.shape(0),
          "x needs a centre and a factor for each column, and a factor for each row");
  const bool by_rows = x.strides(1) == kItem && x.shape(1) > 1;
  const int along = by_rows ? 1 : 0;
  require(x.strides(along) == kItem || x.shape(along) == 1, "x must have contiguous lines");
  const ConstMatrixView lines{static_cast<const double*>(x.data()), x.shape(along),
                              x.shape(1 - along), x.strides(1 - along) / kItem};
  return {lines, by_rows, centre.data(), row_factor.data(), column_factor.data()};
}

}  // namespace hatmatrix::bindings
