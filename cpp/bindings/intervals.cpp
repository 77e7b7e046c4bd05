#include <cmath>
#include <limits>

#include "bindings/convert.hpp"

namespace hatmatrix::bindings::intervals {

// Of one value for all the rows, or one for each.
double of_row(const Matrix& values, Index row) {
  return values.data()[values.size() > 1 ? row : 0];
}

py::tuple table(const Matrix& estimates, const Matrix& errors, const Matrix& df,
                const Matrix& critical, bool testable) {
  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  constexpr Index kColumns = 7;
  const Index count = estimates.size();
  require(errors.size() == count && (df.size() == 1 || df.size() == count) &&
              (critical.size() == 1 || critical.size() == count),
          "expected a value for each row");
  Matrix values({count, kColumns});
  const MatrixView out = mutable_view(values);
  std::vector<Index> tested;
  std::vector<double> sizes;
  for (Index i = 0; i < count; ++i) {
    const double estimate = estimates.data()[i];
    const double se = errors.data()[i];
    const double statistic = testable && se > 0 ? estimate / se : kNone;
    const double margin = of_row(critical, i) * se;
    const double row[kColumns] = {
        estimate, se, statistic, of_row(df, i), kNone, estimate - margin, estimate + margin};
    for (Index j = 0; j < kColumns; ++j) out(i, j) = row[j];
    if (!std::isnan(statistic)) {
      tested.push_back(i);
      sizes.push_back(std::abs(statistic));
    }
  }
  return py::make_tuple(values, copy_of(tested), copy_of(sizes));
}

void bind(py::module_& module) { module.def("table", table); }

const Topic topic("intervals", bind);

}  // namespace hatmatrix::bindings::intervals
