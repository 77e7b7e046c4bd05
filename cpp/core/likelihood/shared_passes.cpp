#include "core/likelihood/shared_passes.hpp"

#include <numeric>

#include "core/mapped.hpp"
#include "core/product.hpp"
#include "core/qr/reduction.hpp"
#include "core/qr/triangle.hpp"
#include "core/rows/passes.hpp"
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

// Some rows that have been gathered into a tile.
struct Gathered {
  Gathered(const Rows& rows, Index first, Index count, MatrixView of_tile)
      : tile(of_tile), offset(Values::Zero(count)), weights(Values::Ones(count)) {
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

// The sums and the triangle of the model of every column. terms_at(gathered, eta, squares) gives
// the terms and may change the weights; `squares` are those of the rows times `axes`.
template <class TermsAt>
Sums evaluate_whole(const Rows& rows, const double* coef, ConstMatrixView axes, MatrixView r,
                    Runner& runner, const TermsAt& terms_at) {
  const Table& table = rows.table;
  Model whole{std::vector<Index>(table.parameters()), {coef, coef + table.parameters()}, {}};
  std::iota(whole.columns.begin(), whole.columns.end(), 0);
  const Operand operand(axes);
  std::vector<Sums> parts(qr::chunk_count(table.rows, table.cols), empty_sums(whole));
  const auto fill = [&](Index chunk, Index first, Index count, MatrixView tile) {
    table.gather(first, count, rows.shift, tile);
    Gathered gathered(rows, first, count, tile);
    Values squares(tile.rows);
    operand.squared_norms(tile, squares.data());
    const Terms terms = terms_at(gathered, gathered.eta(whole), squares.head(count));
    gathered.add(whole, terms, parts[chunk], tile);
  };
  qr::reduce(table, fill, r, runner);
  return total_of(parts);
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
      table.gather(first, count, rows.shift, tile.top(count));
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

void gradients_without_folds(const Rows& rows, const double* folds, ConstMatrixView coefs,
                             MatrixView gradients, Runner& runner) {
  const Table& table = rows.table;
  const Operand operand(coefs);
  std::vector<Eigen::MatrixXd> parts(hatmatrix::rows::Stretches(table).count,
                                     Eigen::MatrixXd::Zero(coefs.rows, coefs.cols));
  const auto work = [&](Index stretch, Index first, Index count, MatrixView tile) {
    const Gathered gathered(rows, first, count, tile);
    const MatrixView x{tile.data, tile.rows, coefs.rows, tile.stride};
    const MatrixView scores{tile.column(table.cols), tile.rows, coefs.cols, tile.stride};
    operand.multiply(x, scores);
    for (Index k = 0; k < coefs.cols; ++k) {
      Eigen::Map<Eigen::ArrayXd> column(scores.column(k), count);
      const Terms terms = terms_of(rows.family, gathered.y, column + gathered.offset);
      const Values apart = (Borrowed(folds + first, count) - static_cast<double>(k)).abs();
      column = families::if_positive(apart, terms.score * gathered.weights, Values::Zero(count));
    }
    parts[stretch].noalias() +=
        mapped(x).topRows(count).transpose() * mapped(scores).topRows(count);
  };
  const double cost = (200.0 + 4.0 * coefs.rows) * coefs.cols;
  hatmatrix::rows::for_each_tile(table, rows.shift, coefs.cols, cost, runner, work);
  for (const Eigen::MatrixXd& part : parts) mapped(gradients) += part;
}

Sums with_firths_additions(const Rows& rows, const double* coef, ConstMatrixView root, MatrixView r,
                           Runner& runner) {
  const auto terms_at = [&](Gathered& gathered, const Values& eta, const Values& squares) {
    Values& weights = gathered.weights;
    const Values leverage = weights * terms_of(rows.family, gathered.y, eta).information * squares;
    const Values y = (weights * gathered.y + leverage / 2) / (weights + leverage);
    weights += leverage;
    return terms_of(rows.family, y, eta);
  };
  return evaluate_whole(rows, coef, root, r, runner, terms_at);
}

Sums minorant(const Rows& rows, const double* coef, ConstMatrixView axes, double negligible,
              MatrixView r, Runner& runner) {
  const auto terms_at = [&](Gathered& gathered, const Values& eta, const Values& squares) {
    Terms terms = terms_of(rows.family, gathered.y, eta);
    gathered.weights *= (terms.score.abs().max(terms.information) >= negligible).cast<double>();
    terms.information = least_curvature(rows.family, eta, squares.sqrt());
    return terms;
  };
  return evaluate_whole(rows, coef, axes, r, runner, terms_at);
}

}  // namespace hatmatrix::shared_passes
