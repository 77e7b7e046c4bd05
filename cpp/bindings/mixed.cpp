#include <algorithm>
#include <memory>

#include "bindings/table.hpp"
#include "core/mixed/deviance.hpp"
#include "core/mixed/rotation.hpp"
#include "core/qr/reduction.hpp"

namespace hatmatrix::bindings::mixed_models {

using mixed::Problem;
using Indices = py::array_t<Index, py::array::f_style | py::array::forcecast |
                                       py::detail::npy_api::NPY_ARRAY_ALIGNED_>;

py::tuple rotate(Index rows, bool intercept, const py::tuple& x, const py::tuple& y,
                 const std::optional<Matrix>& offset, const std::optional<Matrix>& weights,
                 const std::vector<Indices>& groupings, Index leading) {
  const HeldTable table(rows, intercept, x, y, offset);
  require(rows > 0 && leading > 0 && leading < table.cols, "expected rows, and columns to lead");
  require(!groupings.empty(), "expected a grouping");
  std::vector<const Index*> codes;
  for (const Indices& grouping : groupings) {
    require(grouping.size() == rows, "expected a code for each row");
    codes.push_back(grouping.data());
  }
  const double* const row_weights = per_row(weights, rows);
  const mixed::Cells cells =
      run(1, [&](Runner& runner) { return mixed::find_cells(codes, rows, runner); });
  Matrix tops = zeros(table.cols, leading * (std::ssize(cells.codes) / std::ssize(codes)));
  Matrix within = zeros(std::min(rows, table.cols), table.cols);
  std::vector<double> shift(table.cols);
  run(1, [&, own = mutable_view(tops), rest = mutable_view(within)](Runner& runner) {
    std::vector<double> roots(row_weights != nullptr && intercept ? rows : 0);
    for (Index i = 0; i < std::ssize(roots); ++i) roots[i] = std::sqrt(row_weights[i]);
    if (intercept) qr::typical_values(table, roots.empty() ? nullptr : roots.data(), shift.data());
    mixed::rotate_by_cell(table, shift.data(), row_weights, cells, leading, own, rest, runner);
  });
  return py::make_tuple(copy_of(cells.codes), tops, within, copy_of(shift));
}

// Each slot has a range of variables of its own, and the slots of a pair lie a fixed way apart.
void check_entries(View<const Index> entries, Index variables,
                   const std::vector<mixed::Pair>& pairs) {
  for (const auto [a, b] : pairs) require(0 <= b && b <= a && a < entries.rows, "no such slot");
  for (Index row = 0; row < entries.cols; ++row) {
    const Index* const own = entries.column(row);
    bool right = own[0] >= 0 && own[entries.rows - 1] < variables;
    for (Index a = 1; a < entries.rows; ++a) right = right && own[a - 1] < own[a];
    for (const auto [a, b] : pairs) right = right && own[a] - own[b] == a - b;
    if (!right) throw std::invalid_argument("a group's code is out of range");
  }
}

std::unique_ptr<Problem> make_problem(const Matrix& random, const Matrix& fixed,
                                      const Matrix& within, const Indices& indices, Index variables,
                                      Index never_dense, const std::vector<mixed::Pair>& pairs,
                                      double most) {
  require(indices.ndim() == 2 && indices.size() > 0 && never_dense >= 0, "expected some entries");
  const View<const Index> entries{indices.data(), indices.shape(0), indices.shape(1),
                                  indices.shape(0)};
  const ConstMatrixView z = view(random);
  const ConstMatrixView x = view(fixed);
  const ConstMatrixView rest = view(within);
  require(z.cols == entries.cols && x.cols == entries.cols && rest.cols == x.rows && x.rows > 0,
          "the shapes disagree");
  try {
    return run(1, [&](Runner& runner) {
      check_entries(entries, variables, pairs);
      mixed::Pattern pattern(entries, variables, never_dense, most, runner);
      return std::make_unique<Problem>(z, x, rest, entries, pairs, std::move(pattern));
    });
  } catch (const std::length_error&) {
    throw std::bad_alloc();
  }
}

ConstMatrixView loadings_for(const Problem& problem, const Matrix& loadings) {
  const ConstMatrixView given = view(loadings);
  require(given.rows == problem.random_columns() && given.cols == problem.slots(),
          "expected a loading for each random column and slot");
  return given;
}

py::object evaluate(const Problem& problem, const Matrix& loadings, int threads) {
  const ConstMatrixView given = loadings_for(problem, loadings);
  const Index pairs = std::ssize(problem.pairs());
  Index widest = 0;
  for (const auto [a, b] : problem.pairs()) widest = std::max(widest, a - b + 1);
  Matrix r = zeros(problem.columns(), problem.columns());
  Matrix effects = zeros(problem.columns(), problem.pattern().size());
  Matrix inverse = zeros(widest, problem.pattern().size());
  Matrix sums = zeros(3, pairs);
  Matrix information = zeros(pairs, pairs);
  mixed::Evaluation result{mutable_view(r), mutable_view(effects), mutable_view(inverse),
                           mutable_view(sums), mutable_view(information)};
  if (!run(threads, [&](Runner& runner) { return problem.evaluate(given, result, runner); })) {
    return py::none();
  }
  return py::make_tuple(result.log_determinant, result.cancellation, r, effects, inverse, sums,
                        information);
}

py::tuple factor(const Problem& problem, const Matrix& loadings, int threads) {
  const ConstMatrixView given = loadings_for(problem, loadings);
  const mixed::Pattern& pattern = problem.pattern();
  std::vector<Index> starts{0};
  std::vector<Index> rows;
  std::vector<double> values;
  run(threads, [&](Runner& runner) {
    std::optional<mixed::Cholesky> m = problem.factorise(given, runner);
    if (!m) throw std::invalid_argument("the loadings are too large");
    m->invert_tails(runner);
    for (Index j = 0; j < pattern.size(); ++j) {
      for (Index i = j; i < std::max(j + 1, pattern.tail_end[j]); ++i) rows.push_back(i);
      rows.insert(rows.end(), pattern.below.begin() + pattern.below_start[j],
                  pattern.below.begin() + pattern.below_start[j + 1]);
      const double* const column = &m->values[pattern.diagonal[j]];
      values.insert(values.end(), column, column + (std::ssize(rows) - starts.back()));
      starts.push_back(std::ssize(rows));
    }
  });
  return py::make_tuple(copy_of(pattern.place), copy_of(pattern.tail_end), copy_of(starts),
                        copy_of(rows), copy_of(values));
}

void bind(py::module_& module) {
  module.def("rotate", rotate);
  py::class_<Problem>(module, "Problem", py::module_local())
      .def(py::init(&make_problem))
      .def("operations", [](const Problem& problem) { return problem.pattern().operations; })
      .def("evaluate", evaluate)
      .def("factor", factor);
}

const Topic topic("mixed", bind);

}  // namespace hatmatrix::bindings::mixed_models
