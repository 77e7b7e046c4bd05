#include <chrono>
#include <cmath>
#include <numeric>
#include <optional>

#include "bindings/table.hpp"
#include "core/subsets/likelihood/search.hpp"

namespace hatmatrix::bindings::subsets {

namespace core = hatmatrix::subsets;

bool are_terms(const core::Terms& terms, Index count) {
  return std::ranges::all_of(terms, [&](int t) { return t >= 0 && t < count; });
}

void check_terms(Index columns, const std::vector<Index>& widths,
                 const std::vector<core::Terms>& needs, const core::Terms& include) {
  require(std::ranges::all_of(widths, [&](Index width) { return width > 0 && width <= columns; }) &&
              std::reduce(widths.begin(), widths.end()) == columns,
          "the widths must be positive and add up to the columns");
  const auto known = [&](const core::Terms& terms) { return are_terms(terms, std::ssize(widths)); };
  require((needs.empty() || needs.size() == widths.size()) && std::ranges::all_of(needs, known) &&
              known(include),
          "needs and include must name terms by position");
}

// A piece as tuples, which pickle.
using Models = std::vector<std::tuple<core::Terms, Index, double>>;
using Branches =
    std::vector<std::tuple<core::Terms, core::Terms, Index, Index, bool, std::vector<double>>>;
using Piece = std::tuple<Models, Models, Branches>;

core::Piece from_python(const Piece& given, Index term_count, Index max_size) {
  const auto check = [&](const core::Terms& terms, Index size) {
    require(are_terms(terms, term_count) && size <= max_size, "the piece is of another search");
  };
  const auto models = [&](const Models& from) {
    std::vector<core::Model> to;
    for (const auto& [terms, size, rss] : from) {
      check(terms, size < 0 ? max_size + 1 : size);
      to.push_back({terms, size, rss});
    }
    return to;
  };
  core::Piece piece{models(std::get<0>(given)), models(std::get<1>(given)), {}};
  for (const auto& [fixed, free, least, most, hard, multipliers] : std::get<2>(given)) {
    check(fixed, most);
    check(free, most);
    piece.branches.push_back({fixed, free, {std::max<Index>(least, 0), most}, hard, multipliers});
  }
  return piece;
}

Piece to_python(const core::Piece& piece) {
  Piece result;
  auto& [sealed, found, branches] = result;
  for (const core::Model& m : piece.sealed) sealed.emplace_back(m.terms, m.size, m.rss);
  for (const core::Model& m : piece.found) found.emplace_back(m.terms, m.size, m.rss);
  for (const core::Branch& b : piece.branches) {
    branches.emplace_back(b.fixed, b.free, b.sizes.least, b.sizes.most, b.hard, b.multipliers);
  }
  return result;
}

// What the two searches share: it checks the arguments, and runs engine(problem, request, runner).
template <class Engine>
py::tuple run_search(const Matrix& data, const Matrix& rounding, const std::vector<Index>& widths,
                     const std::vector<core::Terms>& needs, const core::Terms& include,
                     bool count_terms, Index max_terms, core::Request request, int threads,
                     const std::optional<py::function>& progress, const std::optional<Piece>& piece,
                     bool marks_separation, const Engine& engine) {
  const auto start = std::chrono::steady_clock::now();
  const ConstMatrixView matrix = view(data);
  const Index max_size = request.max_size;
  require(matrix.cols >= 1 && rounding.size() == matrix.cols,
          "expected a rounding for each column");
  require(all_finite(data) && all_finite(rounding), "the data must be finite");
  check_terms(matrix.cols - 1, widths, needs, include);
  require(request.n_best >= 1 && max_size >= 0 && max_size < matrix.cols && request.seconds >= 0,
          "n_best, max_size or seconds is out of range");
  const std::vector<double>& penalty = request.criterion.penalty;
  require(penalty.empty() || std::ssize(penalty) == max_size + 1,
          "a criterion needs a penalty for each size");

  if (piece) request.piece = from_python(*piece, std::ssize(widths), max_size);
  if (progress) {
    request.progress = [&](double used, Index settled, Index sizes) {
      const py::gil_scoped_acquire gil;
      (*progress)(used, settled, sizes);
    };
  }
  const core::Findings findings = run(threads, [&](Runner& runner) {
    core::Problem problem(matrix, rounding.data(), widths, needs, include);
    problem.count_terms = count_terms;
    problem.max_terms = max_terms;
    // Copying thousands of columns counts towards the limit too.
    const std::chrono::duration<double> used = std::chrono::steady_clock::now() - start;
    request.seconds = std::max(request.seconds - used.count(), 0.0);
    return engine(problem, request, runner);
  });
  py::list models;
  for (const core::Finding& model : findings.models) {
    const py::tuple fields = py::make_tuple(py::tuple(py::cast(model.terms)), model.size, model.rss,
                                            model.proven, model.rss_bound);
    models.append(marks_separation ? py::tuple(fields + py::make_tuple(model.separated)) : fields);
  }
  return py::make_tuple(models, findings.complete, to_python(findings.rest));
}

py::tuple search(const Matrix& data, const Matrix& rounding, const std::vector<Index>& widths,
                 const std::vector<core::Terms>& needs, const core::Terms& include,
                 const std::vector<double>& ridge, bool count_terms, Index max_terms, Index n_best,
                 Index max_size, std::vector<double> penalty, bool logarithmic, double seconds,
                 int threads, const std::optional<py::function>& progress,
                 const std::optional<Piece>& piece, double slice) {
  require(ridge.empty() || std::ssize(ridge) == view(data).cols - 1,
          "a ridge needs a penalty for each column");
  return run_search(data, rounding, widths, needs, include, count_terms, max_terms,
                    {n_best, max_size, {std::move(penalty), logarithmic}, seconds, {}, {}, slice},
                    threads, progress, piece, false,
                    [&](core::Problem& problem, const core::Request& request, Runner& runner) {
                      problem.ridge = ridge;
                      return core::search(problem, request, runner);
                    });
}

py::tuple search_likelihood(const Matrix& x, const Matrix& y, const std::optional<Matrix>& weights,
                            const std::optional<Matrix>& offset, const std::string& family,
                            bool intercept, const Matrix& data, const Matrix& rounding,
                            const std::vector<Index>& widths, const std::vector<core::Terms>& needs,
                            const core::Terms& include, bool count_terms, Index max_terms,
                            Index n_best, Index max_size, std::vector<double> penalty,
                            double seconds, int threads,
                            const std::optional<py::function>& progress,
                            const std::optional<Piece>& piece, double slice) {
  require(family == "logit" || family == "poisson", "the family must be logit or poisson");
  const ConstMatrixView columns = view(x);
  require(columns.cols == view(data).cols - 1, "expected the triangle of these columns");
  const core::likelihood::Rows rows{columns,
                                    per_row(y, columns.rows),
                                    per_row(weights, columns.rows),
                                    per_row(offset, columns.rows),
                                    intercept,
                                    family == "poisson"};
  return run_search(data, rounding, widths, needs, include, count_terms, max_terms,
                    {n_best, max_size, {std::move(penalty), false}, seconds, {}, {}, slice},
                    threads, progress, piece, true,
                    [&](core::Problem& problem, const core::Request& request, Runner& runner) {
                      return core::likelihood::search(std::move(problem), rows, request, runner);
                    });
}

void bind(py::module_& module) {
  module.attr("SHARE_FOR_PROOF") = core::kShareForProof;
  module.def("search", &search);
  module.def("search_likelihood", &search_likelihood);
}

const Topic topic("subsets", bind);

}  // namespace hatmatrix::bindings::subsets
