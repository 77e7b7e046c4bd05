#include "core/logit.hpp"

#include <Eigen/Core>

#include "core/qr/reduction.hpp"
#include "core/rows/passes.hpp"
#include "core/simd.hpp"

namespace hatmatrix::logit {
namespace {

using Column = Eigen::Array<double, Eigen::Dynamic, 1, 0, kTileRows>;
using Values = Eigen::Map<const Eigen::ArrayXd>;

// Adds a tile's rows to the sums, and returns their variances.
Column add_rows(const Table& table, const double* weights, const double* coef, Index first,
                Index count, MatrixView tile, Sums& sums) {
  const Index parameters = table.parameters();
  Column eta = Column::Zero(count);
  if (table.offset != nullptr) eta = Values(table.offset + first, count);
  for (Index j = 0; j < parameters; ++j) {
    simd::add_multiple(eta.data(), coef[j], tile.column(j), count);
  }

  // Everything comes from the smaller of p and 1 - p, which keeps its digits however small it is.
  constexpr double kFarthest = 600;
  const Column size = eta.abs();
  const Column odds = (-size.min(kFarthest)).exp();
  const Column total = 1 + odds;
  const Column larger = total.inverse();
  const Column smaller = odds * larger;
  const Column log_total = total.log() + (odds - (total - 1)) * larger;
  Column loss(count);
  Column residual(count);
  const double* const y = tile.column(parameters);
  for (Index i = 0; i < count; ++i) {
    const double unexpected = eta[i] > 0 ? 1 - y[i] : y[i];
    loss[i] = log_total[i] + unexpected * size[i];
    residual[i] = eta[i] > 0 ? smaller[i] - unexpected : unexpected - smaller[i];
  }
  Column variance = smaller * larger;
  if (weights != nullptr) {
    for (Column* values : {&loss, &residual, &variance}) *values *= Values(weights + first, count);
  }

  sums.loss += loss.sum();
  sums.least_variance = std::min(sums.least_variance, variance.minCoeff());
  for (Index j = 0; j < parameters; ++j) {
    sums.gradient[j] += simd::dot(tile.column(j), residual.data(), count);
  }
  return variance;
}

}  // namespace

Sums evaluate(const Table& table, const double* shift, const double* weights, const double* coef,
              MatrixView r, Runner& runner) {
  Sums total;
  total.gradient.resize(table.parameters());
  std::vector<Sums> parts;
  if (r.cols == 0) {
    parts.assign(rows::Stretches(table).count, total);
    rows::for_each_tile(table, shift, 0, 200, runner,
                        [&](Index stretch, Index first, Index count, MatrixView tile) {
                          add_rows(table, weights, coef, first, count, tile, parts[stretch]);
                        });
  } else {
    // The response's column is factored too, as zeros, so that the rows are gathered only once.
    parts.assign(qr::chunk_count(table.rows, table.cols), total);
    const auto fill = [&](Index chunk, Index first, Index count, MatrixView tile) {
      table.gather(first, count, shift, tile);
      const Column roots = add_rows(table, weights, coef, first, count, tile, parts[chunk]).sqrt();
      for (Index j = 0; j < table.parameters(); ++j) {
        for (Index i = 0; i < count; ++i) tile(i, j) *= roots[i];
      }
      std::fill_n(tile.column(table.parameters()), count, 0.0);
    };
    qr::reduce(table, fill, r, runner);
  }
  for (const Sums& part : parts) {
    total.loss += part.loss;
    total.least_variance = std::min(total.least_variance, part.least_variance);
    simd::add_multiple(total.gradient.data(), 1, part.gradient.data(), table.parameters());
  }
  return total;
}

}  // namespace hatmatrix::logit
