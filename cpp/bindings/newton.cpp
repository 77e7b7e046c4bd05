#include "core/likelihood/newton.hpp"

#include "bindings/table.hpp"
#include "core/likelihood/newton_step.hpp"

namespace hatmatrix::bindings::newton_pass {

py::tuple evaluate(const families::Key& key, Index count, bool intercept, const py::tuple& x,
                   const py::tuple& y, const std::optional<Matrix>& offset,
                   const std::optional<Matrix>& weights, const Matrix& shift, const Matrix& coef,
                   bool information, bool observed, bool try_products, int threads) {
  const HeldTable table(count, intercept, x, y, offset);
  const std::vector<double> shifts = table.shift_of_regressors(shift);
  const double* const row_weights = per_row(weights, count);
  require(table.responses == 1 && coef.size() == table.parameters(),
          "expected one response, and a coefficient for each column");
  const families::Family family = families::named(key, observed);
  const Index cols = information ? table.cols : 0;
  Matrix r = zeros(std::min(count, cols), cols);
  const newton::Sums sums =
      run(threads, [&, b = coef.data(), out = mutable_view(r)](Runner& runner) {
        return newton::evaluate(family, table, shifts.data(), row_weights, b, out, try_products,
                                runner);
      });
  return py::make_tuple(sums.loss, sums.least_information, copy_of(sums.gradient), r,
                        sums.theta_slope, sums.theta_bend);
}

// The triangle of a pass, without the response's column.
ConstMatrixView information_of(const Matrix& r, const Matrix& space) {
  ConstMatrixView information = view(r);
  require(--information.cols == view(space).rows, "expected a row of the space for each column");
  return information;
}

Matrix inverse_triangle(const Matrix& r, const Matrix& space) {
  const ConstMatrixView information = information_of(r, space);
  const ConstMatrixView within = view(space);
  Matrix inverse = zeros(within.cols, within.cols);
  run(1, [&, out = mutable_view(inverse)](Runner& runner) {
    newton::invert_within(information, within, out, runner);
  });
  return inverse;
}

py::tuple step(const Matrix& r, const Matrix& gradient, const Matrix& space) {
  const ConstMatrixView information = information_of(r, space);
  const ConstMatrixView within = view(space);
  const double* const slope = per_row(gradient, within.rows);
  Matrix root({within.rows, within.cols});
  Matrix move(within.rows);
  const newton::StepSizes sizes =
      run(1, [&, b = mutable_view(root), out = move.mutable_data()](Runner& runner) {
        return newton::step_within(information, slope, within, b, out, runner);
      });
  return py::make_tuple(root, move, sizes.in_errors, sizes.in_space);
}

void bind(py::module_& module) {
  module.def("evaluate", evaluate);
  module.def("inverse_triangle", inverse_triangle);
  module.def("step", step);
}

const Topic topic("newton", bind);

}  // namespace hatmatrix::bindings::newton_pass
