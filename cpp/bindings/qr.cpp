#include "bindings/table.hpp"
#include "core/qr/echelon.hpp"
#include "core/qr/folds.hpp"
#include "core/qr/reduction.hpp"

namespace hatmatrix::bindings::householder {

py::tuple triangulate(Index rows, bool intercept, const py::tuple& x, const py::tuple& y,
                      const std::optional<Matrix>& offset, const std::optional<Matrix>& roots,
                      bool try_products, int threads) {
  const HeldTable table(rows, intercept, x, y, offset);
  const double* const factors = per_row(roots, rows);
  Matrix r = zeros(std::min(rows, table.cols), table.cols);
  std::vector<double> shift(table.cols);
  qr::Route route = try_products ? qr::Route::kProducts : qr::Route::kReflections;
  run(threads, [&, out = mutable_view(r)](Runner& runner) {
    if (intercept) qr::typical_values(table, factors, shift.data());
    route = qr::triangulate(table, shift.data(), factors, out, runner, route);
    if (intercept) qr::round_shifts(out, shift.data());
  });
  return py::make_tuple(r, copy_of(shift), route == qr::Route::kProducts);
}

Matrix stack_folds(Index rows, bool intercept, const py::tuple& x, const py::tuple& y,
                   const std::optional<Matrix>& offset, const std::optional<Matrix>& roots,
                   const Codes& codes, const Matrix& shifts, int threads) {
  const HeldTable table(rows, intercept, x, y, offset);
  const ConstMatrixView by_fold = view(shifts);
  require(by_fold.rows == table.cols && table.cols > 0 && by_fold.cols > 0,
          "expected a column of shifts for each fold");
  const Index* const folds = checked_codes(codes, rows, by_fold.cols);
  const double* const factors = per_row(roots, rows);
  const Index chunks = qr::chunk_count(2 * rows / by_fold.cols, table.cols);
  Matrix stacks = zeros(std::max<Index>(chunks, 2) * table.cols, by_fold.cols * table.cols);
  run(threads, [&, out = mutable_view(stacks)](Runner& runner) {
    qr::stack_folds(table, folds, by_fold, factors, out, runner);
  });
  return stacks;
}

// Changes `r` in place, and gives it back with the new shifts.
py::tuple round_shifts(Matrix r, const Matrix& shift) {
  require(shift.size() == view(r).cols, "every column needs a shift");
  std::vector<double> rounded(shift.data(), shift.data() + shift.size());
  qr::round_shifts(mutable_view(r), rounded.data());
  return py::make_tuple(r, copy_of(rounded));
}

py::tuple decompose(const py::array& matrix, int threads) {
  const HeldTable table(matrix.shape(0), false, py::make_tuple(matrix));
  Matrix r = zeros(std::min(table.rows, table.cols), table.cols);
  Matrix q({table.rows, r.shape(0)});
  run(threads, [&, left = mutable_view(q), right = mutable_view(r)](Runner& runner) {
    qr::decompose(table, left, right, runner);
  });
  return py::make_tuple(q, r);
}

const double* shift_for(ConstMatrixView r, const std::optional<Matrix>& shift) {
  require(r.rows <= r.cols, "expected a triangle");
  return per_row(shift, r.cols);
}

Matrix rounding_levels(const Matrix& r, const std::optional<Matrix>& shift) {
  Matrix levels(view(r).cols);
  qr::rounding_levels(view(r), shift_for(view(r), shift), levels.mutable_data());
  return levels;
}

py::tuple echelon(const Matrix& triangle, const std::optional<Matrix>& shift,
                  const std::optional<Matrix>& inherited, Index parameters, int threads) {
  Matrix r = copy_of(view(triangle));
  const double* const origin = shift_for(view(r), shift);
  const double* const rounding = per_row(inherited, r.shape(1));
  require(parameters >= 0 && parameters <= r.shape(1), "parameters is out of range");
  const qr::Echelon form = run(threads, [&, rotated = mutable_view(r)](Runner& runner) {
    return qr::Echelon(rotated, origin, parameters, runner, rounding);
  });
  return py::make_tuple(copy_of(form.kept), r, copy_of(form.inverse()), copy_of(form.relations()),
                        copy_of(form.limits), copy_of(form.row_norms), copy_of(form.residuals),
                        copy_of(form.errors), form.condition);
}

// The common case in one call, which matters where the system is small.
py::tuple solve(const py::array& a, const py::array& b, double tolerance, int threads) {
  const HeldTable table(a.shape(0), false, py::make_tuple(a), py::make_tuple(b));
  Matrix r({std::min(table.rows, table.cols), table.cols});
  std::vector<double> rotated;
  qr::Route route = qr::Route::kProducts;
  const qr::Echelon form = run(threads, [&, out = mutable_view(r)](Runner& runner) {
    std::fill_n(out.data, out.rows * out.cols, 0.0);
    route = qr::triangulate(table, nullptr, nullptr, out, runner, route);
    rotated.assign(out.data, out.data + out.rows * out.cols);
    return qr::Echelon({rotated.data(), out.rows, out.cols, out.rows}, nullptr, table.parameters(),
                       runner, nullptr, route);
  });
  const bool from_products = route == qr::Route::kProducts;
  const bool good = form.rank() == table.parameters() &&
                    std::ranges::all_of(form.errors, [=](double e) { return e <= tolerance; }) &&
                    std::ranges::all_of(form.residuals, [](double e) { return e < 1e150; });
  if (!good) return py::make_tuple(r, from_products, py::none(), py::none());
  std::vector<double> rss = form.residuals;
  for (double& value : rss) value *= value;
  if (b.ndim() == 2)
    return py::make_tuple(r, from_products, copy_of(form.relations()), copy_of(rss));
  return py::make_tuple(r, from_products, Matrix(form.rank(), form.relations().data), rss[0]);
}

void bind(py::module_& module) {
  module.def("triangulate", triangulate);
  module.def("stack_folds", stack_folds);
  module.def("decompose", decompose);
  module.def("round_shifts", round_shifts);
  module.def("rounding_levels", rounding_levels);
  module.def("echelon", echelon);
  module.def("solve", solve);
}

const Topic topic("qr", bind);

}  // namespace hatmatrix::bindings::householder
