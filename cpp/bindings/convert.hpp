// What every binding needs to turn NumPy arrays into the core's views and to run without the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::bindings {

namespace py = pybind11;

// Aligned, column-major float64; anything else is copied. For small arrays, not for the rows.
using Matrix = py::array_t<double, py::array::f_style | py::array::forcecast |
                                       py::detail::npy_api::NPY_ARRAY_ALIGNED_>;

// The core trusts its arguments, so the bindings check every shape.
inline void require(bool holds, std::string_view message) {
  if (!holds) throw std::invalid_argument(std::string(message));
}

inline bool all_finite(const Matrix& array) {
  return std::all_of(array.data(), array.data() + array.size(),
                     [](double value) { return std::isfinite(value); });
}

// A vector is viewed as one column.
inline ConstMatrixView view(const Matrix& array) {
  require(array.ndim() == 1 || array.ndim() == 2, "expected a vector or a matrix");
  return {array.data(), array.shape(0), array.ndim() == 2 ? array.shape(1) : 1, array.shape(0)};
}

inline MatrixView mutable_view(Matrix& array) {
  const ConstMatrixView shape = view(array);
  return {array.mutable_data(), shape.rows, shape.cols, shape.stride};
}

inline Matrix copy_of(ConstMatrixView from) {
  Matrix result({from.rows, from.cols});
  for (Index j = 0; j < from.cols; ++j) {
    std::copy_n(from.column(j), from.rows, result.mutable_data() + j * from.rows);
  }
  return result;
}

// Given the data, array_t would make two arrays, and have NumPy copy the one to the other.
template <class T>
py::array_t<T> copy_of(const T* from, Index count) {
  py::array_t<T> result(count);
  std::copy_n(from, count, result.mutable_data());
  return result;
}

template <class T>
py::array_t<T> copy_of(const std::vector<T>& from) {
  return copy_of(from.data(), std::ssize(from));
}

// Calls work(runner) with the GIL released. Ctrl-C raises KeyboardInterrupt at the next poll.
template <class Work>
auto run(int threads, const Work& work) {
  require(threads >= 1, "threads must be at least 1");
  Runner runner(threads, [] {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  const py::gil_scoped_release released;
  return work(runner);
}

// Each binding file defines one Topic, which becomes the submodule hatmatrix._native.<name>.
struct Topic {
  using Bind = void (*)(py::module_&);
  Topic(const char* topic_name, Bind topic_bind) noexcept
      : name(topic_name), bind(topic_bind), next(first) {
    first = this;
  }

  const char* name;
  Bind bind;
  const Topic* next;
  static inline const Topic* first = nullptr;
};

}  // namespace hatmatrix::bindings
