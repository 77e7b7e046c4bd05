#include "core/qr/echelon.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/product.hpp"
#include "core/rows/table.hpp"
#include "core/simd.hpp"

namespace hatmatrix::qr {
namespace {

constexpr double kArithmetic = 1e-13;  // exact dependence leaves about 5e-16; NIST's Filip, 1e-9
constexpr double kStorage = 0x1p-50;
constexpr Index kBatch = 64;  // columns whose relations are begun with one matrix product

Index depth_of(ConstMatrixView r, Index j) { return std::min(r.rows, j + 1); }

// Reflects rows `k` and below so that column j has only its length there, in row k.
void fold(MatrixView r, Index k, Index j, double length) {
  const Index count = depth_of(r, j) - k;
  double* const u = &r(k, j);
  if (count > 1) {
    for (Index i = 0; i < count; ++i) u[i] /= length;
    const double sign = std::copysign(1.0, u[0]);
    u[0] += sign;
    for (Index c = j + 1; c < r.cols; ++c) {
      simd::add_multiple(&r(k, c), -simd::dot(u, &r(k, c), count) / (sign * u[0]), u, count);
      r(k, c) *= -sign;
    }
    std::fill_n(u, count, 0.0);
  }
  u[0] = length;
}

double hypotenuse(double a, double b) {
  const double both[] = {a, b};
  return simd::length(both, 2);
}

}  // namespace

void rounding_levels(ConstMatrixView r, const double* shift, double* levels) {
  for (Index j = 0; j < r.cols; ++j) {
    const double length = simd::length(r.column(j), depth_of(r, j));
    const double origin = shift != nullptr && r.rows > 0 ? std::abs(r(0, 0) * shift[j]) : 0;
    levels[j] = kArithmetic * length + kStorage * origin;
  }
}

Echelon::Echelon(MatrixView r, const double* shift, Index parameters, Runner& runner,
                 const double* inherited, Route route)
    : stride_(round_up(std::min(r.rows, parameters) + 1, Tile::kLine) | Tile::kLine),
      inverse_(stride_ * std::min(r.rows, parameters)) {
  std::vector<double> levels(r.cols);
  std::vector<double> lengths(r.cols);
  rounding_levels(r, shift, levels.data());
  // The work is done on columns of about length 1, since their ratios could leave the range.
  std::vector<double> units(r.cols);
  for (Index j = 0; j < r.cols; ++j) {
    lengths[j] = simd::length(r.column(j), depth_of(r, j));
    units[j] = simd::unit_for(lengths[j]);
    if (inherited != nullptr) levels[j] = std::max(levels[j], inherited[j]);
    levels[j] *= units[j];
    for (Index i = 0; i < depth_of(r, j); ++i) r(i, j) *= units[j];
  }
  std::vector<double> kept_units;
  std::vector<double> parts(stride_);
  AlignedVector<double> batch(stride_ * std::min(kBatch, r.cols));
  const MatrixView inverse{inverse_.data(), stride_, std::min(r.rows, parameters), stride_};

  Index begun = 0;  // the kept columns that the batch's product covered
  for (Index j = 0; j < r.cols; ++j) {
    const Index k = rank();
    if (j % kBatch == 0 && j > 0) {
      begun = k;
      std::ranges::fill(batch, 0.0);
      const Index count = std::min(kBatch, r.cols - j);
      const int workers = runner.threads_for(0.25 * k * k * count);
      const Index share = workers > 1 ? 16 : count;
      runner.for_each(ceil_div(count, share), workers, [&](Index task, int) {
        const Index first = task * share;
        const Operand above({r.column(j + first), k, std::min(share, count - first), r.stride});
        const Index rows = round_up(k, Tile::kLine);
        above.multiply({inverse.data, rows, k, stride_},
                       {batch.data() + first * stride_, rows, above.cols(), stride_}, true);
      });
    }
    double* const relation = batch.data() + j % kBatch * stride_;
    for (Index i = begun; i < k; ++i)
      simd::add_multiple(relation, r(i, j), inverse.column(i), i + 1);
    for (Index i = 0; i < k; ++i) parts[i] = relation[i] * levels[kept[i]];
    parts[k] = levels[j];
    const double limit = simd::length(parts.data(), k + 1);
    const Index below = std::max<Index>(depth_of(r, j) - k, 0);
    const double left = simd::length(r.column(j) + k, below);

    if (j < parameters && left > limit) {
      fold(r, k, j, left);
      for (Index i = 0; i < k; ++i) inverse(i, k) = -relation[i] / left;
      inverse(k, k) = 1 / left;
      kept.push_back(j);
      kept_units.push_back(units[j]);
      continue;
    }
    for (Index i = 0; i < k; ++i) relation[i] *= kept_units[i] / units[j];
    relations_.insert(relations_.end(), relation, relation + stride_);
    limits.push_back(limit / units[j]);
    if (j < parameters) {
      std::fill_n(r.column(j) + k, below, 0.0);
    } else {
      residuals.push_back(left / units[j]);
    }
  }
  for (Index j = 0; j < r.cols; ++j) {
    const double back = 1 / units[j];
    for (Index i = 0; i < depth_of(r, j); ++i) r(i, j) *= back;
    for (Index i = 0; i <= j && j < rank(); ++i) inverse(i, j) *= kept_units[i];
  }
  estimate_errors(r, shift, lengths, route);
}

// The first-order bound: a coefficient is off by the rounding unit, times the length of its row of
// the inverse, times the lengths of y, of the terms of the fit and of the amplified residual.
// Cross-products amplify the first two as well, and their rounding errors may all go one way.
void Echelon::estimate_errors(ConstMatrixView r, const double* shift,
                              const std::vector<double>& lengths, Route route) {
  const Index count = rank();
  std::vector<double> scales(count);
  std::vector<double> inflation(count);  // the lengths of the rows, were the columns of length 1
  std::vector<double> origin(count);     // the intercept's row, without the shift
  std::vector<double> shifts(count);
  for (Index i = 0; i < count; ++i) {
    scales[i] = lengths[kept[i]];
    shifts[i] = shift != nullptr ? shift[kept[i]] : 0;
  }
  for (Index j = 0; j < count; ++j) {
    const double* const column = inverse().column(j);
    for (Index i = 0; i <= j; ++i)
      inflation[i] += (column[i] * scales[i]) * (column[i] * scales[i]);
    origin[j] = column[0] - simd::dot(shifts.data(), column, j + 1);
  }
  double excess = 0;
  for (Index i = 0; i < count; ++i) {
    excess += inflation[i] - 1;
    inflation[i] = std::sqrt(inflation[i]);
    row_norms.push_back(inflation[i] / scales[i]);
  }
  condition = std::sqrt(1 + std::max(excess, 0.0));
  const double scaled_spread = simd::length(inflation.data(), count);
  const double spread =
      hypotenuse(simd::length(row_norms.data(), count), simd::length(origin.data(), count));

  const bool squared = route == Route::kProducts;
  const double growth = squared ? std::min(condition, 1 / std::sqrt(kLeastEigenvalue)) : 1;
  const double bias = squared ? 16 : 1;
  std::vector<double> terms(count);
  for (Index m = 0, responses = std::ssize(residuals); m < responses; ++m) {
    const Index column = r.cols - responses + m;
    const double* const coef = relations().column(std::ssize(limits) - responses + m);
    for (Index i = 0; i < count; ++i) terms[i] = coef[i] * scales[i];
    const double scaled_size = simd::length(terms.data(), count);
    const double noise =
        std::numeric_limits<double>::epsilon() / 2 *
        (growth * (bias * scaled_size + lengths[column]) + condition * residuals[m]);
    std::copy_n(coef, count, terms.begin());
    double error = noise * spread;
    if (shift != nullptr && count > 0) {
      terms[0] += shift[column] - simd::dot(shifts.data(), coef, count);
      error += std::numeric_limits<double>::epsilon() * std::abs(shift[column]);
    }
    error =
        std::max(error / simd::length(terms.data(), count), noise * scaled_spread / scaled_size);
    errors.push_back(noise == 0 || count == 0 ? 0 : error);
  }
}

}  // namespace hatmatrix::qr
