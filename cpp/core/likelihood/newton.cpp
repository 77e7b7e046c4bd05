#include "core/likelihood/newton.hpp"

#include <optional>

#include "core/mapped.hpp"
#include "core/qr/cross_products.hpp"
#include "core/qr/reduction.hpp"
#include "core/rows/passes.hpp"
#include "core/simd.hpp"

namespace hatmatrix::newton {
namespace {

using families::Family;
using families::Values;
using qr::kGroup;
using simd::kWidth;
using simd::prefetch;
using simd::Vec;
using Borrowed = Eigen::Map<const Eigen::ArrayXd>;

// What is the same for every tile of a pass.
struct Pass {
  const Family& family;
  const Table& table;
  const double* shift;
  const double* weights;
  const double* coef;

  ConstMatrixView regressors(MatrixView tile) const {
    return {tile.data, tile.rows, table.parameters(), tile.stride};
  }

  void aim_past(Index first, Index count, Lookahead& ahead) const {
    ahead.aim(table, first + count, std::min(count, table.rows - first - count));
  }

  Values linear_predictor(Index first, Index count, MatrixView tile, Lookahead& ahead) const {
    Values eta = Values::Zero(tile.rows);
    if (table.offset != nullptr) eta.head(count) = Borrowed(table.offset + first, count);
    double* const out = eta.data();
    Index j = 0;
    for (; j + kGroup <= table.parameters(); j += kGroup) {
      const char* const span = ahead.next(out);
      Vec factors[kGroup];
      for (Index k = 0; k < kGroup; ++k) factors[k] = simd::broadcast(coef[j + k]);
      for (Index row = 0; row < tile.rows; row += kWidth) {
        prefetch(span, row);
        Vec sum = simd::load(out + row);
        for (Index k = 0; k < kGroup; ++k) sum += factors[k] * simd::load(&tile(row, j + k));
        simd::store(out + row, sum);
      }
    }
    for (; j < table.parameters(); ++j) simd::add_multiple(out, coef[j], tile.column(j), count);
    return eta.head(count);
  }

  // Adds a tile's rows to the sums, and returns their information. Its response becomes the score.
  Values add_rows(Index first, Index count, MatrixView tile, Sums& sums, Lookahead& ahead) const {
    const auto weigh = [&](Values& values) -> const Values& {
      if (weights != nullptr) values *= Borrowed(weights + first, count);
      return values;
    };
    const Index parameters = table.parameters();
    const Values eta = linear_predictor(first, count, tile, ahead);
    const Values y = Borrowed(tile.column(parameters), count);
    const auto terms_of = [&]<class Law>(const Law& law) {
      if constexpr (std::is_same_v<Law, families::NegativeBinomial>) {
        families::InTheta in_theta;
        families::Terms terms = law.terms(y, eta, &in_theta);
        sums.theta_slope += weigh(in_theta.slope).sum();
        sums.theta_bend += weigh(in_theta.bend).sum();
        return terms;
      } else {
        return law.terms(y, eta);
      }
    };
    families::Terms terms = std::visit(terms_of, family);
    sums.loss += weigh(terms.loss).sum();
    sums.least_information = std::min(sums.least_information, weigh(terms.information).minCoeff());

    std::ranges::copy(weigh(terms.score), tile.column(parameters));
    const ConstMatrixView score{tile.column(parameters), tile.rows, 1, tile.stride};
    const MatrixView gradient{sums.gradient.data(), 1, parameters, 1};
    for (Index j = 0; j < parameters; j += kGroup) {
      qr::add_block<1>(score, 0, regressors(tile), j, gradient, ahead.next(score.data));
    }
    return terms.information;
  }

  // As `add_rows`, and leaves the tile's regressors times the roots of their information.
  void add_and_scale(Index first, Index count, MatrixView tile, Sums& sums) const {
    Lookahead idle;  // the factorisation that follows has more time to fetch in
    const Values roots = add_rows(first, count, tile, sums, idle).sqrt();
    for (Index j = 0; j < table.parameters(); ++j) {
      Eigen::Map<Eigen::ArrayXd>(tile.column(j), count) *= roots;
    }
  }

  Sums zeros() const { return {.gradient = std::vector<double>(table.parameters())}; }

  Sums total(const std::vector<Sums>& parts) const {
    Sums all = zeros();
    for (const Sums& part : parts) {
      all.loss += part.loss;
      all.least_information = std::min(all.least_information, part.least_information);
      all.theta_slope += part.theta_slope;
      all.theta_bend += part.theta_bend;
      simd::add_multiple(all.gradient.data(), 1, part.gradient.data(), table.parameters());
    }
    return all;
  }
};

Sums without_information(const Pass& pass, Runner& runner) {
  std::vector<Sums> parts(rows::Stretches(pass.table).count, pass.zeros());
  std::vector<Lookahead> lookaheads(parts.size());
  rows::for_each_tile(pass.table, pass.shift, 0, 200, runner,
                      [&](Index stretch, Index first, Index count, MatrixView tile) {
                        pass.aim_past(first, count, lookaheads[stretch]);
                        pass.add_rows(first, count, tile, parts[stretch], lookaheads[stretch]);
                      });
  return pass.total(parts);
}

Sums by_reflections(const Pass& pass, MatrixView r, Runner& runner) {
  const Table& table = pass.table;
  std::vector<Sums> parts(qr::chunk_count(table.rows, table.cols), pass.zeros());
  const auto fill = [&](Index chunk, Index first, Index count, MatrixView tile) {
    table.gather(first, count, pass.shift, tile);
    pass.add_and_scale(first, count, tile, parts[chunk]);
    // The response's column is factored too, as zeros, so that the rows are gathered only once.
    std::fill_n(tile.column(table.parameters()), count, 0.0);
  };
  qr::reduce(table, fill, r, runner);
  return pass.total(parts);
}

std::optional<Sums> by_products(const Pass& pass, MatrixView r, Runner& runner) {
  constexpr double kLeastEigenvalue = 3e-5;  // which keeps ten digits
  const Table& table = pass.table;
  const Index size = table.parameters();
  const rows::Stretches stretches(table);
  std::vector<Sums> parts(stretches.count, pass.zeros());
  std::vector<Eigen::MatrixXd> products(stretches.count, Eigen::MatrixXd::Zero(size, size));
  std::vector<Lookahead> lookaheads(stretches.count);
  const auto add = [&](Index stretch, Index first, Index count, MatrixView tile) {
    pass.add_and_scale(first, count, tile, parts[stretch]);
    Lookahead& ahead = lookaheads[stretch];
    pass.aim_past(first, count, ahead);
    Runner alone(1);
    qr::add_cross_products(pass.regressors(tile), view_of(products[stretch]), ahead, alone);
  };
  rows::for_each_tile(table, pass.shift, 0, 200.0 + size * size, runner, add);
  for (Index stretch = 1; stretch < stretches.count; ++stretch) products[0] += products[stretch];
  if (!qr::is_well_conditioned(view_of(products[0]), kLeastEigenvalue, runner)) return std::nullopt;
  qr::factor_cross_products(view_of(products[0]), r, runner);
  return pass.total(parts);
}

}  // namespace

Sums evaluate(const Family& family, const Table& table, const double* shift, const double* weights,
              const double* coef, MatrixView r, bool try_products, Runner& runner) {
  // Each stretch of rows keeps its own products, which must stay small beside the rows.
  constexpr Index kMostColumns = 256;
  const Pass pass{family, table, shift, weights, coef};
  if (r.cols == 0) return without_information(pass, runner);
  if (try_products && table.rows > table.cols && table.cols > 1 && table.cols <= kMostColumns) {
    if (std::optional<Sums> sums = by_products(pass, r, runner)) return *std::move(sums);
  }
  return by_reflections(pass, r, runner);
}

}  // namespace hatmatrix::newton
