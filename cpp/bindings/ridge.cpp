#include "bindings/convert.hpp"
#include "core/dense_cholesky.hpp"
#include "core/ridge/criteria.hpp"

namespace hatmatrix::bindings::ridge_criteria {

Matrix by_penalty_and_response(ConstMatrixView effects, ConstMatrixView shrinkage) {
  require(shrinkage.rows == effects.rows, "shrinkage needs a row for each component");
  require(shrinkage.cols > 0, "there must be a penalty");
  return Matrix({shrinkage.cols, effects.cols});
}

Matrix leave_one_out(const Matrix& scores, const Matrix& responses, const Matrix& roots,
                     double mean_leverage, double tolerance, const Matrix& effects,
                     const Matrix& shrinkage, int threads) {
  const ridge::Rows rows{view(scores), view(responses), roots.data(), mean_leverage, tolerance};
  const ConstMatrixView of_y = view(effects);
  const ConstMatrixView shares = view(shrinkage);
  require(rows.responses.rows == rows.scores.rows && roots.size() == rows.scores.rows,
          "each row needs scores, responses and a weight");
  require(of_y.rows == rows.scores.cols && of_y.cols == rows.responses.cols,
          "each component needs an effect on each response");
  Matrix sums = by_penalty_and_response(of_y, shares);
  run(threads, [&, out = mutable_view(sums)](Runner& runner) {
    ridge::leave_one_out(rows, of_y, shares, out, runner);
  });
  return sums;
}

Matrix generalised(const Matrix& rss, double df, const Matrix& effects, const Matrix& shrinkage,
                   int threads) {
  const ConstMatrixView of_y = view(effects);
  const ConstMatrixView shares = view(shrinkage);
  require(rss.size() == of_y.cols, "each response needs a residual sum of squares");
  Matrix ratios = by_penalty_and_response(of_y, shares);
  run(threads, [&, squares = rss.data(), out = mutable_view(ratios)](Runner& runner) {
    ridge::generalised(squares, df, of_y, shares, out, runner);
  });
  return ratios;
}

// sides (products + penalty I)^-1. NumPy's would leave its threads spinning against the folds'.
Matrix solve_penalised(const Matrix& products, double penalty, const Matrix& sides) {
  const ConstMatrixView square = view(products);
  const ConstMatrixView given = view(sides);
  require(square.rows == square.cols && given.cols == square.rows, "the shapes do not match");
  Matrix factor({square.rows, square.cols}, square.data);
  Matrix result({given.rows, given.cols}, given.data);
  run(1, [&, lower = mutable_view(factor), out = mutable_view(result)](Runner& runner) {
    for (Index j = 0; j < lower.cols; ++j) lower(j, j) += penalty;
    require(factorise_dense(lower, runner), "the matrix must be positive definite");
    solve_dense(lower, out);
  });
  return result;
}

void bind(py::module_& module) {
  module.def("leave_one_out", leave_one_out);
  module.def("solve_penalised", solve_penalised);
  module.def("generalised", generalised);
}

const Topic topic("ridge", bind);

}  // namespace hatmatrix::bindings::ridge_criteria
