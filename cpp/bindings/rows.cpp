#include "bindings/table.hpp"
#include "core/rows/fingerprint.hpp"
#include "core/rows/passes.hpp"
#include "core/rows/precise.hpp"
#include "core/solution.hpp"

namespace hatmatrix::bindings::row_passes {

ConstMatrixView operand(const Table& table, const Matrix& right) {
  require(view(right).rows == table.parameters(), "expected a coefficient for each column");
  require(table.responses == 0 || table.responses == view(right).cols,
          "expected coefficients for each response");
  return view(right);
}

Matrix multiply(Index count, bool intercept, const py::tuple& x, const py::tuple& y,
                const std::optional<Matrix>& offset, const Matrix& shift, const Matrix& right,
                int threads) {
  const HeldTable table(count, intercept, x, y, offset);
  const std::vector<double> shifts = table.shift_of_regressors(shift);
  const ConstMatrixView by = operand(table, right);
  Matrix result({count, by.cols});
  run(threads, [&, out = mutable_view(result)](Runner& runner) {
    rows::multiply(table, shifts.data(), by, out, runner);
  });
  return result;
}

Matrix squared_norms(Index count, bool intercept, const py::tuple& x, const Matrix& shift,
                     const Matrix& right, int threads) {
  const HeldTable table(count, intercept, x);
  const std::vector<double> shifts = table.shift_of_regressors(shift);
  const ConstMatrixView by = operand(table, right);
  Matrix result(count);
  run(threads, [&, out = result.mutable_data()](Runner& runner) {
    rows::squared_norms(table, shifts.data(), by, out, runner);
  });
  return result;
}

void add_group_sums(Index count, bool intercept, const py::tuple& x, const Matrix& shift,
                    const Matrix& values, const Codes& codes, const py::array& into, int threads) {
  const HeldTable table(count, intercept, x);
  const std::vector<double> shifts = table.shift_of_regressors(shift);
  Matrix sums(into);
  require(sums.data() == into.data() && sums.ndim() == 2 && sums.shape(0) == table.cols,
          "expected a column of float64 sums for each group");
  require(values.size() == count, "each row needs a value");
  const Index* const to = checked_codes(codes, count, sums.shape(1));
  run(threads, [&, by = values.data(), out = mutable_view(sums)](Runner& runner) {
    rows::group_sums(table, shifts.data(), by, to, out, runner);
  });
}

Matrix less_effects(Index count, const py::tuple& x, const std::optional<Matrix>& offset,
                    const std::vector<Codes>& codes, const std::vector<Matrix>& effects,
                    int threads) {
  const HeldTable table(count, false, x, py::tuple(), offset);
  require(codes.size() == effects.size(), "each factor needs codes and effects");
  std::vector<rows::FactorEffects> factors;
  factors.reserve(codes.size());
  for (std::size_t f = 0; f < codes.size(); ++f) {
    const ConstMatrixView own = view(effects[f]);
    require(own.rows == table.cols + 1, "expected an effect on each column, and on the response");
    factors.push_back({checked_codes(codes[f], count, own.cols), own});
  }
  Matrix result({count, table.cols + 1});
  run(threads, [&, out = mutable_view(result)](Runner& runner) {
    rows::less_effects(table, factors, out, runner);
  });
  return result;
}

py::tuple fingerprint(Index count, const py::tuple& arrays, int threads) {
  const HeldTable table(count, false, arrays);
  const rows::Fingerprint found =
      run(threads, [&](Runner& runner) { return rows::fingerprint(table, runner); });
  return py::make_tuple(found.hash, found.finite);
}

py::tuple gradients(Index count, bool intercept, const py::tuple& x, const py::tuple& y,
                    const std::optional<Matrix>& offset, const std::optional<Matrix>& weights,
                    const Matrix& shift, const Matrix& high, const Matrix& low, const Matrix& units,
                    int threads) {
  const HeldTable table(count, intercept, x, y, offset);
  const std::vector<double> shifts = table.shift_of_regressors(shift);
  const double* const row_weights = per_row(weights, count);
  require(units.size() == table.responses, "expected a unit for each response");
  Matrix gradient_high({table.parameters(), table.responses});
  Matrix gradient_low({table.parameters(), table.responses});
  std::vector<rows::Refinement> each;
  each.reserve(table.responses);
  for (Index m = 0; m < table.responses; ++m) {
    each.push_back({operand(table, high).column(m), operand(table, low).column(m), units.data()[m],
                    mutable_view(gradient_high).column(m), mutable_view(gradient_low).column(m)});
  }
  run(threads,
      [&](Runner& runner) { rows::gradients(table, shifts.data(), row_weights, each, runner); });
  Matrix squares(table.responses);
  Matrix intercepts(table.responses);
  for (Index m = 0; m < table.responses; ++m) {
    squares.mutable_data()[m] = each[m].squares;
    intercepts.mutable_data()[m] = each[m].intercept;
  }
  return py::make_tuple(gradient_high, gradient_low, squares, intercepts);
}

Matrix precise_gram(Index count, bool intercept, const py::tuple& x,
                    const std::optional<Matrix>& weights, const Matrix& right) {
  const HeldTable table(count, intercept, x);
  const ConstMatrixView by = operand(table, right);
  const double* const row_weights = per_row(weights, count);
  Matrix gram({by.cols, by.cols});
  run(1, [&, out = mutable_view(gram)](Runner& runner) {
    hatmatrix::precise_gram(table, row_weights, by, out, runner);
  });
  return gram;
}

void bind(py::module_& module) {
  module.def("multiply", multiply);
  module.def("squared_norms", squared_norms);
  module.def("add_group_sums", add_group_sums);
  module.def("less_effects", less_effects);
  module.def("fingerprint", fingerprint);
  module.def("gradients", gradients);
  module.def("precise_gram", precise_gram);
}

const Topic topic("rows", bind);

}  // namespace hatmatrix::bindings::row_passes
