#include "core/solution.hpp"

#include "bindings/table.hpp"
#include "core/mapped.hpp"

namespace hatmatrix::bindings::least_squares {

Matrix array_of(const Eigen::MatrixXd& from) {
  return copy_of({from.data(), from.rows(), from.cols(), from.rows()});
}

py::array array_of(const Eigen::VectorXd& from) { return copy_of(from.data(), from.size()); }

Eigen::MatrixXd checked(const py::handle& array, Index rows, Index cols) {
  const auto values = array.cast<Matrix>();
  require(view(values).rows == rows && view(values).cols == cols, "a pass gave the wrong shape");
  return mapped(view(values));
}

Solution::GradientPass as_gradient_pass(const py::function& pass) {
  return
      [&](const Eigen::MatrixXd& high, const Eigen::MatrixXd& low, const Eigen::VectorXd& units) {
        const py::tuple sums = pass(array_of(high), array_of(low), array_of(units));
        const Index count = high.rows();
        const Index responses = high.cols();
        return Gradients{checked(sums[0], count, responses) + checked(sums[1], count, responses),
                         checked(sums[2], responses, 1), checked(sums[3], responses, 1)};
      };
}

py::tuple solve(const Matrix& triangle, const std::optional<Matrix>& shift,
                const std::optional<Matrix>& inherited, bool from_products, Index parameters,
                double tolerance, const std::optional<py::function>& gradients,
                const std::optional<py::function>& gram, int threads) {
  const ConstMatrixView r = view(triangle);
  require(r.rows <= r.cols, "expected a triangle");
  require(parameters >= (shift ? 1 : 0) && parameters <= r.cols, "parameters is out of range");
  const double* const origin = per_row(shift, r.cols);
  const double* const rounding = per_row(inherited, r.cols);
  const qr::Echelon form = run(threads, [&](Runner& runner) {
    std::vector<double> rotated(r.data, r.data + r.rows * r.cols);
    return qr::Echelon({rotated.data(), r.rows, r.cols, r.rows}, origin, parameters, runner,
                       rounding, from_products ? qr::Route::kProducts : qr::Route::kReflections);
  });
  Solution solution(form, r, origin);

  const bool is_rough = std::ranges::any_of(form.errors, [=](double e) { return e > tolerance; });
  py::object cov = py::none();
  if (gradients && form.rank() > 0 && r.cols > parameters && (gram || is_rough)) {
    solution.refine(as_gradient_pass(*gradients));
  }
  if (gram && form.rank() > 0) {
    const auto refined = solution.refined_covariance([&](const Eigen::MatrixXd& right) {
      return checked((*gram)(array_of(right)), right.cols(), right.cols());
    });
    if (refined) cov = array_of(*refined);
  }

  py::array_t<bool> exact(solution.residual_norm.size());
  for (Index m = 0; m < exact.size(); ++m) {
    exact.mutable_data()[m] =
        solution.residual_norm[m] <= form.limits[parameters - form.rank() + m];
  }
  return py::make_tuple(copy_of(solution.aliased), array_of(solution.coef),
                        array_of(solution.shifted_coef), array_of(solution.root), cov,
                        array_of(solution.relations), array_of(solution.spread),
                        array_of(solution.residual_norm), exact);
}

void bind(py::module_& module) { module.def("solve", solve); }

const Topic topic("solution", bind);

}  // namespace hatmatrix::bindings::least_squares
