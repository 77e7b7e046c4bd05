#include "core/likelihood/shared_passes.hpp"

#include "bindings/table.hpp"

namespace hatmatrix::bindings::shared_passes {

namespace core = hatmatrix::shared_passes;

// A block of rows with its family, as the passes take it.
using Given = std::tuple<families::Key, Index, bool, py::tuple, py::tuple, std::optional<Matrix>,
                         std::optional<Matrix>, Matrix>;

struct HeldRows {
  explicit HeldRows(const Given& given)
      : family(families::named(std::get<0>(given))),
        table(std::get<1>(given), std::get<2>(given), std::get<3>(given), std::get<4>(given),
              std::get<5>(given)),
        shift(table.shift_of_regressors(std::get<7>(given))),
        weights(per_row(std::get<6>(given), table.rows)) {
    require(table.responses == 1 && table.rows > 0, "expected one response, and some rows");
  }

  core::Rows rows() const { return {family, table, shift.data(), weights}; }

  families::Family family;
  HeldTable table;
  std::vector<double> shift;
  const double* weights;
};

py::tuple to_python(const newton::Sums& sums, const Matrix& r) {
  const Matrix gradient(std::ssize(sums.gradient), sums.gradient.data());
  return py::make_tuple(sums.loss, sums.least_information, gradient, r);
}

py::list evaluate_each(const Given& given, const std::vector<std::vector<Index>>& columns,
                       const std::vector<std::vector<double>>& coefs, int threads) {
  const HeldRows held(given);
  const Index parameters = held.table.parameters();
  require(columns.size() == coefs.size(), "expected coefficients for each model");
  std::vector<Matrix> stacks;
  std::vector<core::Model> models;
  for (Index m = 0; m < std::ssize(columns); ++m) {
    const Index width = std::ssize(columns[m]);
    require(width == std::ssize(coefs[m]) && width <= parameters &&
                std::ranges::all_of(columns[m], [&](Index j) { return j >= 0 && j < parameters; }),
            "expected columns of the table, and a coefficient for each");
    MatrixView stack = mutable_view(
        stacks.emplace_back(zeros(core::chunk_count(held.table) * (width + 1), width + 1)));
    stack.cols = width;
    models.push_back({columns[m], coefs[m], stack});
  }
  const std::vector<newton::Sums> sums = run(
      threads, [&](Runner& runner) { return core::evaluate_each(held.rows(), models, runner); });
  py::list result;
  for (Index m = 0; m < std::ssize(sums); ++m) result.append(to_python(sums[m], stacks[m]));
  return result;
}

Matrix gradients_without_folds(const Given& given, const Matrix& folds, const Matrix& coefs,
                               int threads) {
  const HeldRows held(given);
  const ConstMatrixView at = view(coefs);
  const double* const fold = per_row(folds, held.table.rows);
  require(at.rows == held.table.parameters(), "expected a coefficient for each column");
  Matrix gradients = zeros(at.rows, at.cols);
  run(threads, [&, out = mutable_view(gradients)](Runner& runner) {
    core::gradients_without_folds(held.rows(), fold, at, out, runner);
  });
  return gradients;
}

// The sums and the triangle from pass(coef, axes, r, runner).
template <class Pass>
py::tuple of_whole_model(const Table& table, const Matrix& coef, const Matrix& axes, int threads,
                         const Pass& pass) {
  require(coef.size() == table.parameters() && view(axes).rows == table.parameters(),
          "expected a coefficient and a row of the axes for each column");
  Matrix r = zeros(std::min(table.rows, table.cols), table.cols);
  const newton::Sums sums =
      run(threads, [&, b = coef.data(), shape = view(axes), out = mutable_view(r)](Runner& runner) {
        return pass(b, shape, out, runner);
      });
  return to_python(sums, r);
}

py::tuple with_firths_additions(const Given& given, const Matrix& coef, const Matrix& root,
                                int threads) {
  const HeldRows held(given);
  require(std::holds_alternative<families::Logit>(held.family), "Firth's penalty is for logit");
  const auto pass = [&](const double* b, ConstMatrixView shape, MatrixView r, Runner& runner) {
    return core::with_firths_additions(held.rows(), b, shape, r, runner);
  };
  return of_whole_model(held.table, coef, root, threads, pass);
}

py::tuple minorant(const Given& given, const Matrix& coef, const Matrix& axes, double negligible,
                   int threads) {
  const HeldRows held(given);
  require(std::holds_alternative<families::Logit>(held.family) ||
              std::holds_alternative<families::Poisson>(held.family),
          "the minorant is for logit and Poisson");
  const auto pass = [&](const double* b, ConstMatrixView shape, MatrixView r, Runner& runner) {
    return core::minorant(held.rows(), b, shape, negligible, r, runner);
  };
  return of_whole_model(held.table, coef, axes, threads, pass);
}

void bind(py::module_& module) {
  module.def("evaluate_each", evaluate_each);
  module.def("gradients_without_folds", gradients_without_folds);
  module.def("with_firths_additions", with_firths_additions);
  module.def("minorant", minorant);
}

const Topic topic("shared_passes", bind);

}  // namespace hatmatrix::bindings::shared_passes
