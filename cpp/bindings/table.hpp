// Turns the arrays of a block into the core's Table, without copying them.
#pragma once

#include <algorithm>
#include <optional>

#include "bindings/convert.hpp"
#include "core/rows/table.hpp"

namespace hatmatrix::bindings {

// Null for None.
inline const double* per_row(const std::optional<Matrix>& values, Index rows) {
  require(!values || values->size() == rows, "expected a value for each row");
  return values ? values->data() : nullptr;
}

using Codes = py::array_t<Index, py::array::c_style>;

inline const Index* checked_codes(const Codes& codes, Index count, Index groups) {
  require(codes.size() == count, "each row needs a code");
  require(std::all_of(codes.data(), codes.data() + count,
                      [=](Index code) { return code >= 0 && code < groups; }),
          "a code is out of range");
  return codes.data();
}

inline Matrix zeros(Index rows, Index cols) {
  if (rows * cols <= 4096) {
    Matrix small({rows, cols});
    std::fill_n(small.mutable_data(), rows * cols, 0.0);
    return small;
  }
  // NumPy's zeros take no memory until they are written to.
  return py::module_::import("numpy").attr("zeros")(py::make_tuple(rows, cols), "f8", "F");
}

// A table, and the arrays that it borrows from.
class HeldTable : public Table {
 public:
  HeldTable(Index count, bool with_intercept, const py::tuple& x, const py::tuple& y = py::tuple(),
            const std::optional<Matrix>& less = {}) {
    rows = count;
    intercept = with_intercept;
    cols = intercept ? 1 : 0;
    for (const py::handle piece : x) add(piece.cast<py::array>());
    const Index regressors = cols;
    for (const py::handle piece : y) add(piece.cast<py::array>());
    responses = cols - regressors;
    offset = per_row(less, rows);
  }

  // The first columns' shifts, and zeros for the responses.
  std::vector<double> shift_of_regressors(const Matrix& shift) const {
    require(shift.size() >= parameters(), "expected a shift for each column");
    std::vector<double> values(shift.data(), shift.data() + parameters());
    values.resize(cols);
    return values;
  }

 private:
  static std::optional<Number> number_of(const py::dtype& type) {
    if (type.byteorder() != '=' && type.byteorder() != '|') return {};
    const auto by_size = [&](Number widest, int kinds) -> std::optional<Number> {
      for (int k = 0; k < kinds; ++k) {
        if (type.itemsize() == 8 >> k) return static_cast<Number>(static_cast<int>(widest) + k);
      }
      return {};
    };
    if (type.kind() == 'f') return by_size(Number::kF64, 2);
    if (type.kind() == 'i') return by_size(Number::kI64, 4);
    return type.kind() == 'u' || type.kind() == 'b' ? by_size(Number::kU64, 4) : std::nullopt;
  }

  void add(py::array array) {
    const std::optional<Number> number = number_of(array.dtype());
    if (!number) array = Matrix(array);  // a rare type, such as float16, is converted
    const bool matrix = array.ndim() == 2;
    require((matrix || array.ndim() == 1) && array.shape(0) == rows,
            "the columns differ in length");
    pieces.push_back({static_cast<const char*>(array.data()), matrix ? array.shape(1) : 1,
                      array.strides(0), array.strides(matrix ? 1 : 0), array.itemsize(),
                      number.value_or(Number::kF64)});
    cols += pieces.back().cols;
    held_.push_back(std::move(array));
  }

  std::vector<py::array> held_;
};

}  // namespace hatmatrix::bindings
