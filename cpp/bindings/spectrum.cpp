#include <optional>

#include "bindings/convert.hpp"
#include "core/spectrum/symmetric.hpp"

namespace hatmatrix::bindings::eigenvectors {

py::object decompose(const Matrix& products, const std::optional<Matrix>& excluded,
                     double least_share, int threads) {
  const ConstMatrixView matrix = view(products);
  const Index count = matrix.rows - (excluded ? 1 : 0);
  require(matrix.rows == matrix.cols && count > 0, "the matrix must be square, and not empty");
  require(!excluded || excluded->size() == matrix.rows, "the shapes do not match");
  const double* const direction = excluded ? excluded->data() : nullptr;
  Matrix values(count);
  Matrix vectors({matrix.rows, count});
  const bool found =
      run(threads, [&, first = values.mutable_data(), out = mutable_view(vectors)](Runner& runner) {
        return spectrum::decompose(matrix, direction, least_share, first, out, runner);
      });
  if (!found) return py::none();
  return py::make_tuple(values, vectors);
}

void bind(py::module_& module) { module.def("decompose", decompose); }

const Topic topic("spectrum", bind);

}  // namespace hatmatrix::bindings::eigenvectors
