#include "core/newton.hpp"

#include "bindings/table.hpp"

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
  Matrix gradient(table.parameters());
  std::ranges::copy(sums.gradient, gradient.mutable_data());
  return py::make_tuple(sums.loss, sums.least_information, gradient, r, sums.theta_slope,
                        sums.theta_bend);
}

void bind(py::module_& module) { module.def("evaluate", evaluate); }

const Topic topic("newton", bind);

}  // namespace hatmatrix::bindings::newton_pass
