#include <algorithm>
#include <cmath>
#include <optional>

#include "bindings/convert.hpp"
#include "core/spectrum/decompose.hpp"

namespace hatmatrix::bindings::singular_vectors {

// The values and vectors that find(excluded, values, vectors, runner) gives, or None if it fails.
template <class Find>
py::object decomposed(Index size, const std::optional<Matrix>& excluded, int threads,
                      const Find& find) {
  const Index count = size - (excluded ? 1 : 0);
  require(!excluded || excluded->size() == size, "the shapes do not match");
  const double* const direction = excluded ? excluded->data() : nullptr;
  Matrix values(count);
  Matrix vectors({size, count});
  const auto work = [&, first = values.mutable_data(), out = mutable_view(vectors)](
                        Runner& runner) { return find(direction, first, out, runner); };
  if (count > 0 && !run(threads, work)) return py::none();
  return py::make_tuple(values, vectors);
}

py::object decompose(const Matrix& given, const std::optional<Matrix>& excluded, int threads) {
  const ConstMatrixView matrix = view(given);
  require(all_finite(given), "the matrix must be finite");
  return decomposed(
      matrix.cols, excluded, threads,
      [&](const double* direction, double* values, MatrixView vectors, Runner& runner) {
        spectrum::decompose(matrix, direction, values, vectors, runner);
        return true;
      });
}

py::object decompose_products(const Matrix& given, const std::optional<Matrix>& excluded,
                              double least_share, int threads) {
  const ConstMatrixView products = view(given);
  require(products.rows == products.cols, "the matrix must be square");
  return decomposed(
      products.cols, excluded, threads,
      [&](const double* direction, double* values, MatrixView vectors, Runner& runner) {
        return spectrum::decompose_products(products, direction, least_share, values, vectors,
                                            runner);
      });
}

void bind(py::module_& module) {
  module.def("decompose", decompose);
  module.def("decompose_products", decompose_products);
}

const Topic topic("spectrum", bind);

}  // namespace hatmatrix::bindings::singular_vectors
