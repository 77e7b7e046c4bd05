#include "core/cells.hpp"

#include <algorithm>

namespace hatmatrix {
namespace {

// For each cell, the sum of term(i) over its rows.
template <class Term>
void sum_by_cell(const std::int32_t* cell, Index rows, double* sums, Index cells, Term term) {
  std::fill_n(sums, cells, 0.0);
  for (Index i = 0; i < rows; ++i) sums[cell[i]] += term(i);
}

template <class Weight>
void centre(MatrixView z, const std::int32_t* cell, Weight weight, const CellMeans& means) {
  const Index cells = means.rough.rows;
  sum_by_cell(cell, z.rows, means.weight, cells, weight);
  const auto average = [&](double* mean, auto value) {
    sum_by_cell(cell, z.rows, mean, cells, [&](Index i) { return weight(i) * value(i); });
    for (Index c = 0; c < cells; ++c) mean[c] /= means.weight[c] > 0 ? means.weight[c] : 1.0;
  };
  for (Index j = 0; j < z.cols; ++j) {
    double* values = z.column(j);
    double* rough = means.rough.column(j);
    double* fine = means.fine.column(j);
    average(rough, [=](Index i) { return values[i]; });
    average(fine, [=](Index i) { return values[i] -= rough[cell[i]]; });
    for (Index i = 0; i < z.rows; ++i) values[i] -= fine[cell[i]];
  }
}

}  // namespace

bool all_cells_below(const std::int32_t* cell, Index rows, Index cells) {
  std::uint32_t greatest = 0;  // as unsigned, a negative code is a great one
  for (Index i = 0; i < rows; ++i)
    greatest = std::max(greatest, static_cast<std::uint32_t>(cell[i]));
  return greatest <= INT32_MAX && greatest < cells;
}

void centre_by_cell(MatrixView z, const std::int32_t* cell, const double* weights,
                    const CellMeans& means) {
  if (weights == nullptr) {
    centre(z, cell, [](Index) { return 1.0; }, means);
  } else {
    centre(z, cell, [=](Index i) { return weights[i]; }, means);
  }
}

}  // namespace hatmatrix
