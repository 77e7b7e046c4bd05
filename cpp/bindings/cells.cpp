#include "core/cells.hpp"

#include <optional>

#include "bindings/convert.hpp"

namespace hatmatrix::bindings::cell_means {

using Codes = py::array_t<std::int32_t, py::array::c_style>;

py::tuple centre(Matrix z, const Codes& cell, Index cells, const std::optional<Matrix>& weights) {
  const MatrixView values = mutable_view(z);
  require(cell.size() == values.rows && (!weights || weights->size() == values.rows),
          "every row needs a cell and a weight");
  Matrix weight(cells);
  Matrix rough({cells, values.cols});
  Matrix fine({cells, values.cols});
  const CellMeans means{weight.mutable_data(), mutable_view(rough), mutable_view(fine)};
  const std::int32_t* codes = cell.data();
  const double* row_weights = weights ? weights->data() : nullptr;
  run(1, [&](Runner&) {
    require(all_cells_below(codes, values.rows, cells), "a cell is out of range");
    centre_by_cell(values, codes, row_weights, means);
  });
  return py::make_tuple(z, weight, rough, fine);
}

void bind(py::module_& module) { module.def("centre", centre); }

const Topic topic("cells", bind);

}  // namespace hatmatrix::bindings::cell_means
