#include "core/newton.hpp"

#include "core/qr/reduction.hpp"
#include "core/rows/passes.hpp"
#include "core/simd.hpp"

namespace hatmatrix::newton {
namespace {

using families::Family;
using families::Values;
using Borrowed = Eigen::Map<const Eigen::ArrayXd>;

// Adds a tile's rows to the sums, and returns their information.
Values add_rows(const Family& family, const Table& table, const double* weights, const double* coef,
                Index first, Index count, MatrixView tile, Sums& sums) {
  const Index parameters = table.parameters();
  Values eta = Values::Zero(count);
  if (table.offset != nullptr) eta = Borrowed(table.offset + first, count);
  for (Index j = 0; j < parameters; ++j) {
    simd::add_multiple(eta.data(), coef[j], tile.column(j), count);
  }

  const Values y = Borrowed(tile.column(parameters), count);
  auto [loss, score, information] =
      std::visit([&](const auto& law) { return law.terms(y, eta); }, family);
  if (weights != nullptr) {
    for (Values* values : {&loss, &score, &information})
      *values *= Borrowed(weights + first, count);
  }

  sums.loss += loss.sum();
  sums.least_information = std::min(sums.least_information, information.minCoeff());
  for (Index j = 0; j < parameters; ++j) {
    sums.gradient[j] += simd::dot(tile.column(j), score.data(), count);
  }
  return information;
}

}  // namespace

Sums evaluate(const Family& family, const Table& table, const double* shift, const double* weights,
              const double* coef, MatrixView r, Runner& runner) {
  Sums total;
  total.gradient.resize(table.parameters());
  std::vector<Sums> parts;
  if (r.cols == 0) {
    parts.assign(rows::Stretches(table).count, total);
    rows::for_each_tile(table, shift, 0, 200, runner,
                        [&](Index stretch, Index first, Index count, MatrixView tile) {
                          add_rows(family, table, weights, coef, first, count, tile,
                                   parts[stretch]);
                        });
  } else {
    // The response's column is factored too, as zeros, so that the rows are gathered only once.
    parts.assign(qr::chunk_count(table.rows, table.cols), total);
    const auto fill = [&](Index chunk, Index first, Index count, MatrixView tile) {
      table.gather(first, count, shift, tile);
      const Values roots =
          add_rows(family, table, weights, coef, first, count, tile, parts[chunk]).sqrt();
      for (Index j = 0; j < table.parameters(); ++j) {
        for (Index i = 0; i < count; ++i) tile(i, j) *= roots[i];
      }
      std::fill_n(tile.column(table.parameters()), count, 0.0);
    };
    qr::reduce(table, fill, r, runner);
  }
  for (const Sums& part : parts) {
    total.loss += part.loss;
    total.least_information = std::min(total.least_information, part.least_information);
    simd::add_multiple(total.gradient.data(), 1, part.gradient.data(), table.parameters());
  }
  return total;
}

}  // namespace hatmatrix::newton
