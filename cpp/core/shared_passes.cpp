#include "core/shared_passes.hpp"

#include <numeric>

#include "core/product.hpp"
#include "core/qr/reduction.hpp"
#include "core/qr/triangle.hpp"
#include "core/simd.hpp"

namespace hatmatrix::shared_passes {
namespace {

using families::Terms;
using families::Values;
using newton::Sums;
using Borrowed = Eigen::Map<const Eigen::ArrayXd>;

Terms terms_of(const families::Family& family, const Values& y, const Values& eta) {
  return std::visit([&](const auto& law) { return law.terms(y, eta); }, family);
}

// Some rows that have been gathered.
struct Gathered {
  Gathered(const Rows& rows, Index first, Index count, MatrixView of_tile)
      : tile(of_tile), offset(Values::Zero(count)), weights(Values::Ones(count)) {
    rows.table.gather(first, count, rows.shift, tile);
    y = Borrowed(tile.column(rows.table.parameters()), count);
    if (rows.table.offset != nullptr) offset = Borrowed(rows.table.offset + first, count);
    if (rows.weights != nullptr) weights = Borrowed(rows.weights + first, count);
  }

  Values eta(const Model& model) const {
    Values result = offset;
    for (Index j = 0; j < std::ssize(model.columns); ++j) {
      simd::add_multiple(result.data(), model.coef[j], tile.column(model.columns[j]), y.size());
    }
    return result;
  }

  // Adds the terms to the sums, and writes the model's columns times the roots of the information
  // into `scaled`, with zeros round them. That may be the tile itself, for a model of all of it.
  void add(const Model& model, const Terms& terms, Sums& sums, MatrixView scaled) const {
    const Values score = terms.score * weights;
    const Values information = terms.information * weights;
    const Values roots = information.sqrt();
    sums.loss += (terms.loss * weights).sum();
    sums.least_information = std::min(sums.least_information, information.minCoeff());
    const Index width = std::ssize(model.columns);
    for (Index j = 0; j < width; ++j) {
      const double* const column = tile.column(model.columns[j]);
      sums.gradient[j] += simd::dot(column, score.data(), y.size());
      Eigen::Map<Eigen::ArrayXd>(scaled.column(j), y.size()) = Borrowed(column, y.size()) * roots;
      std::fill(scaled.column(j) + y.size(), scaled.column(j) + scaled.rows, 0.0);
    }
    for (Index j = width; j < scaled.cols; ++j) std::fill_n(scaled.column(j), scaled.rows, 0.0);
  }

  MatrixView tile;
  Values y;
  Values offset;
  Values weights;
};

Sums empty_sums(const Model& model) {
  Sums sums;
  sums.gradient.resize(model.columns.size());
  return sums;
}

Sums total_of(const std::vector<Sums>& parts) {
  Sums total = parts[0];
  for (Index at = 1; at < std::ssize(parts); ++at) {
    total.loss += parts[at].loss;
    total.least_information = std::min(total.least_information, parts[at].least_information);
    simd::add_multiple(total.gradient.data(), 1, parts[at].gradient.data(),
                       std::ssize(total.gradient));
  }
  return total;
}

// Of the widest parabola under the loss, within `reach` of eta. No response changes it, and the
// flatter end is the one where the mean nears its limit, which by symmetry is taken to be zero.
Values least_curvature(const families::Family& family, const Values& eta, const Values& reach) {
  // On an interval no shorter than this, the difference below keeps eight digits.
  constexpr double kShortest = 1e-3;
  constexpr double kMargin = 1 - 1e-7;
  const Values t = reach.max(kShortest);
  const Values none = Values::Zero(eta.size());
  const Values middle = std::holds_alternative<families::Logit>(family) ? Values(-eta.abs()) : eta;
  const Terms here = terms_of(family, none, middle);
  const Values above_tangent = terms_of(family, none, middle - t).loss - here.loss - here.score * t;
  return (2 * kMargin * above_tangent / t.square()).max(0.0);
}

}  // namespace

Index chunk_count(const Table& table) {
  return std::min<Index>(qr::chunk_count(table.rows, table.cols), 16);
}

std::vector<Sums> evaluate_each(const Rows& rows, const std::vector<Model>& models,
                                Runner& runner) {
  const Table& table = rows.table;
  const Index chunks = chunk_count(table);
  const Index length = ceil_div(table.rows, chunks);
  std::vector<std::vector<Sums>> parts;
  parts.reserve(models.size());
  for (const Model& model : models) parts.emplace_back(chunks, empty_sums(model));

  runner.for_each(chunks, runner.threads(), [&](Index chunk, int worker) {
    const Index end = std::min(table.rows, (chunk + 1) * length);
    Tile tile(kTileRows, table.cols);
    Tile scratch(kTileRows, qr::Triangle::tile_cols(table.cols));
    std::vector<qr::Triangle> triangles;
    triangles.reserve(models.size());
    for (const Model& model : models)
      triangles.emplace_back(end - chunk * length, model.stack.cols);
    qr::Reflections reflections;
    Lookahead ahead;
    Runner alone(1);
    for (Index first = chunk * length; first < end; first += kTileRows) {
      const Index count = std::min(kTileRows, end - first);
      const Gathered gathered(rows, first, count, tile.top(count));
      ahead.aim(table, first + count, std::min(kTileRows, end - first - count));
      for (Index m = 0; m < std::ssize(models); ++m) {
        MatrixView scaled = scratch.top(count);
        scaled.cols = qr::Triangle::tile_cols(models[m].stack.cols);
        const Terms terms = terms_of(rows.family, gathered.y, gathered.eta(models[m]));
        gathered.add(models[m], terms, parts[m][chunk], scaled);
        if (scaled.cols > 0) triangles[m].absorb(scaled, count, reflections, ahead, alone);
      }
      if (worker == 0) runner.poll();
    }
    for (Index m = 0; m < std::ssize(models); ++m) {
      triangles[m].copy_to(models[m].stack, chunk, chunks);
    }
  });
  std::vector<Sums> totals(models.size());
  std::ranges::transform(parts, totals.begin(), total_of);
  return totals;
}

Sums minorant(const Rows& rows, const double* coef, ConstMatrixView axes, double negligible,
              MatrixView r, Runner& runner) {
  const Table& table = rows.table;
  Model whole{std::vector<Index>(table.parameters()), {coef, coef + table.parameters()}, {}};
  std::iota(whole.columns.begin(), whole.columns.end(), 0);
  const Operand operand(axes);
  std::vector<Sums> parts(qr::chunk_count(table.rows, table.cols), empty_sums(whole));
  const auto fill = [&](Index chunk, Index first, Index count, MatrixView tile) {
    Gathered gathered(rows, first, count, tile);
    Values squares(tile.rows);
    operand.squared_norms(tile, squares.data());
    const Values eta = gathered.eta(whole);
    Terms terms = terms_of(rows.family, gathered.y, eta);
    gathered.weights *= (terms.score.abs().max(terms.information) >= negligible).cast<double>();
    terms.information = least_curvature(rows.family, eta, squares.head(count).sqrt());
    gathered.add(whole, terms, parts[chunk], tile);
  };
  qr::reduce(table, fill, r, runner);
  return total_of(parts);
}

}  // namespace hatmatrix::shared_passes
