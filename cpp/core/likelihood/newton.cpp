#include "core/likelihood/newton.hpp"

#include <Eigen/Cholesky>
#include <optional>

#include "core/mapped.hpp"
#include "core/qr/reduction.hpp"
#include "core/rows/passes.hpp"
#include "core/simd.hpp"

namespace hatmatrix::newton {
namespace {

using families::Family;
using families::Values;
using simd::kWidth;
using simd::prefetch;
using simd::Vec;
using Borrowed = Eigen::Map<const Eigen::ArrayXd>;

constexpr Index kGroup = 4;  // columns that a kernel takes at once

// Adds to sums(i, j) the product of column i of `left` with column j of `right`, for kLeft columns
// of the one and a group of the other. A group that would pass the last column repeats it.
template <Index kLeft>
void add_products(ConstMatrixView left, Index i, ConstMatrixView right, Index j, MatrixView sums,
                  const char* ahead) {
  const double* lefts[kLeft];
  const double* rights[kGroup];
  for (Index a = 0; a < kLeft; ++a) lefts[a] = left.column(std::min(i + a, left.cols - 1));
  for (Index b = 0; b < kGroup; ++b) rights[b] = right.column(std::min(j + b, right.cols - 1));
  Vec parts[kLeft][kGroup] = {};
  for (Index row = 0; row < right.rows; row += kWidth) {
    prefetch(ahead, row);
    Vec held[kLeft];
    for (Index a = 0; a < kLeft; ++a) held[a] = simd::load(lefts[a] + row);
#pragma GCC unroll 4
    for (Index b = 0; b < kGroup; ++b) {
      const Vec value = simd::load(rights[b] + row);
      for (Index a = 0; a < kLeft; ++a) parts[a][b] += held[a] * value;
    }
  }
  simd::Quad totals[kLeft];
#pragma GCC unroll 4
  for (Index a = 0; a < kLeft; ++a) {
    simd::sum_each(parts[a][0], parts[a][1], parts[a][2], parts[a][3], totals[a]);
  }
  for (Index a = 0; a < std::min(kLeft, left.cols - i); ++a) {
    for (Index b = 0; b < std::min(kGroup, right.cols - j); ++b) sums(i + a, j + b) += totals[a][b];
  }
}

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
      add_products<1>(score, 0, regressors(tile), j, gradient, ahead.next(score.data));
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

// Writes Cholesky's triangle of the upper half of `products`, unless it would lack ten digits.
bool factor_if_accurate(const Eigen::MatrixXd& products, MatrixView r) {
  const Eigen::VectorXd lengths = products.diagonal().cwiseSqrt();
  if (!(lengths.array() > 1e-100 && lengths.array() < 1e100).all()) return false;
  const Eigen::VectorXd units = lengths.cwiseInverse();
  const Eigen::LLT<Eigen::MatrixXd, Eigen::Upper> cholesky(units.asDiagonal() * products *
                                                           units.asDiagonal());
  if (cholesky.info() != Eigen::Success || !(cholesky.rcond() > 1e-5)) return false;
  for (Index j = 0; j < lengths.size(); ++j) {
    for (Index i = 0; i <= j; ++i) r(i, j) = cholesky.matrixLLT()(i, j) * lengths[j];
  }
  return true;
}

std::optional<Sums> by_products(const Pass& pass, MatrixView r, Runner& runner) {
  constexpr Index kLeft = simd::kTileHeight;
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
    const ConstMatrixView scaled = pass.regressors(tile);
    const MatrixView sums{products[stretch].data(), size, size, size};
    for (Index i = 0; i < size; i += kLeft) {
      for (Index j = i; j < size; j += kGroup) {
        add_products<kLeft>(scaled, i, scaled, j, sums, ahead.next(tile.data));
      }
    }
  };
  rows::for_each_tile(table, pass.shift, 0, 200.0 + size * size, runner, add);
  for (Index stretch = 1; stretch < stretches.count; ++stretch) products[0] += products[stretch];
  if (!factor_if_accurate(products[0], r)) return std::nullopt;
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
