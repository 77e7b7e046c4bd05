#include "core/subsets/likelihood/sample.hpp"

#include <array>
#include <bit>

#include "core/likelihood/families.hpp"

namespace hatmatrix::subsets::likelihood {
namespace {

using families::Values;
using Borrowed = Eigen::Map<const Eigen::ArrayXd>;

template <class Use>
void with_family(bool counts, const Use& use) {
  counts ? use(families::Poisson{}) : use(families::Logit{});
}

template <class Use>
void for_each_tile(Index rows, const Use& use) {
  for (Index first = 0; first < rows; first += kTileRows) {
    use(first, std::min(kTileRows, rows - first));
  }
}

// Numbers the distinct rows, with -1 for no weight, and returns the first row of each number.
std::vector<Index> find_groups(const Rows& given, std::vector<Index>& group) {
  const Index rows = given.x.rows;
  std::vector<const double*> columns(given.x.cols);
  for (Index j = 0; j < given.x.cols; ++j) columns[j] = given.x.column(j);
  if (given.offset != nullptr) columns.push_back(given.offset);
  std::vector<std::uint64_t> keys(rows);
  for (const double* column : columns) {
    for (Index i = 0; i < rows; ++i) {
      keys[i] += std::rotl(keys[i], 13) + std::bit_cast<std::uint64_t>(column[i]);
    }
  }
  constexpr std::uint64_t kScatter = 0x9e3779b97f4a7c15;
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(2 * rows + 1)));
  std::vector<int> table(std::size_t{1} << bits, -1);
  std::vector<Index> firsts;
  group.assign(rows, -1);
  for (Index i = 0; i < rows; ++i) {
    if (given.weights != nullptr && given.weights[i] == 0) continue;
    // Rows that clash are merely left unmerged, so one look suffices.
    int& seen = table[(keys[i] ^ keys[i] >> 32) * kScatter >> (64 - bits)];
    const auto agrees = [&](const double* column) { return column[i] == column[firsts[seen]]; };
    if (seen < 0 || keys[firsts[seen]] != keys[i] || !std::ranges::all_of(columns, agrees)) {
      seen = static_cast<int>(firsts.size());
      firsts.push_back(i);
    }
    group[i] = seen;
  }
  return firsts;
}

// The median of a few rows. Unlike the mean, it keeps zeros, and an outlier costs it no digits.
double typical(const double* column, const std::vector<Index>& rows) {
  std::array<double, 15> few{};
  for (std::size_t k = 0; k < few.size(); ++k) few[k] = column[rows[k * rows.size() / few.size()]];
  std::ranges::nth_element(few, few.begin() + few.size() / 2);
  return few[few.size() / 2];
}

}  // namespace

Sample::Sample(const Rows& given)
    : intercept(given.intercept), counts(given.counts), columns(given.x.cols) {
  std::vector<Index> group;
  const std::vector<Index> firsts = find_groups(given, group);
  if (firsts.empty()) throw std::invalid_argument("no row has any weight");
  take(given, firsts, group);
  with_family(counts, [&](auto family) {
    for_each_tile(rows, [&](Index first, Index count) {
      const Values own = Borrowed(&y[first], count);
      const Values values = counts ? family.link((own > 0).select(own, 1)) : family.least_loss(own);
      std::ranges::copy(values, &saturated[first]);
    });
    std::vector<Index> mixed;
    for (Index i = 0; i < given.x.rows; ++i) {
      if (group[i] >= 0 && given.y[i] != y[group[i]]) mixed.push_back(i);
    }
    for_each_tile(std::ssize(mixed), [&](Index first, Index count) {
      Values own(count);
      Values mean(count);
      Values weight(count);
      for (Index k = 0; k < count; ++k) {
        const Index i = mixed[first + k];
        own[k] = given.y[i];
        mean[k] = y[group[i]];
        weight[k] = given.weights != nullptr ? given.weights[i] : 1;
      }
      constexpr double kFarthest = 600;  // where rounding has taken a mean to its end
      const Values eta = family.link(mean).max(-kFarthest).min(kFarthest);
      within += 2 * (weight * (family.terms(own, eta).loss - family.least_loss(own))).sum();
    });
  });
  guess_level();
}

void Sample::take(const Rows& given, const std::vector<Index>& firsts,
                  const std::vector<Index>& group) {
  const Index count = distinct = std::ssize(firsts);
  rows = round_up(count, kRowStep);
  x = Lines(columns + 1, rows);
  for (Doubles* values : {&y, &weights, &reciprocals, &offset, &saturated}) values->resize(rows);
  for (Index j = 0; j < columns; ++j) {
    const double* from = given.x.column(j);
    const double centre = intercept ? typical(from, firsts) : 0;
    double* to = x[j];
    for (Index i = 0; i < count; ++i) to[i] = from[firsts[i]] - centre;
    Eigen::Map<Eigen::ArrayXd> column(to, count);
    column *= simd::unit_for(column.abs().maxCoeff());
  }
  std::fill_n(x[columns], count, 1.0);
  for (Index i = 0; i < given.x.rows; ++i) {
    if (group[i] < 0) continue;
    const double weight = given.weights != nullptr ? given.weights[i] : 1;
    weights[group[i]] += weight;
    y[group[i]] += weight / weights[group[i]] * (given.y[i] - y[group[i]]);
    if (given.offset != nullptr) offset[group[i]] = given.offset[i];
  }
  for (Index i = 0; i < count; ++i) reciprocals[i] = 1 / weights[i];
}

void Sample::guess_level() {
  const Borrowed weight(weights.data(), rows);
  const double total = weight.sum();
  const double mean = dot(y.data(), weights.data(), rows) / total;
  if (intercept) {
    constexpr double kLeast = 1e-12;
    level = std::log(std::max(mean, kLeast) / (counts ? 1 : std::max(1 - mean, kLeast))) -
            dot(offset.data(), weights.data(), rows) / total;
  }
  if (intercept && counts && mean > 0) {
    // This is the estimate itself, and no mean overflows, however wide the offsets are.
    const auto offsets = Borrowed(offset.data(), distinct);
    const double top = offsets.maxCoeff();
    const double exposure = (weight.head(distinct) * (offsets - top).exp()).sum();
    level = std::log(mean * total / exposure) - top;
  }
  Doubles eta = offset;
  add_multiple(eta.data(), level, x[columns], rows);
  RowTerms terms;
  // A poor guess must not make a deviance that matters look small.
  const double size = total * std::max(mean, 1.0);
  first_deviance = evaluate(eta.data(), terms);
  scale = std::min(std::max(first_deviance, kEpsilon * size), 2 * total);
  rounding = 1e-12 * scale + 64 * kEpsilon * size;
}

double Sample::evaluate(const double* eta, RowTerms& terms) const {
  using simd::broadcast;
  using simd::load;
  using simd::store;
  for (Doubles* values : {&terms.deviance, &terms.score, &terms.information}) values->resize(rows);
  Vec total{};
  const auto record = [&](Index i, Vec loss, Vec score, Vec information) {
    const Vec weight = load(&weights[i]);
    store(&terms.deviance[i], 2 * weight * loss);
    store(&terms.score[i], weight * score);
    store(&terms.information[i], weight * information);
    total += 2 * weight * loss;
  };
  double* const powers = terms.information.data();
  if (counts) {
    // The logarithms of the counts are at hand, which spares the one that Poisson's `terms` takes.
    const auto near = [&](Index i) { return simd::min(load(eta + i), broadcast(600)); };
    for (Index i = 0; i < rows; i += kWidth) {
      store(powers + i, simd::exp(simd::max(near(i), broadcast(-600))));
    }
    for (Index i = 0; i < rows; i += kWidth) {
      const Vec mean = load(powers + i);
      const Vec count = load(&y[i]);
      record(i, mean - count - count * (near(i) - load(&saturated[i])), count - mean, mean);
    }
  } else {
    using families::Logit;
    for (Index i = 0; i < rows; i += kWidth) store(powers + i, Logit::smaller_odds(load(eta + i)));
    for (Index i = 0; i < rows; i += kWidth) {
      const auto own = Logit::terms(load(&y[i]), load(eta + i), load(powers + i));
      record(i, own.loss - load(&saturated[i]), own.score, own.information);
    }
  }
  return within + simd::sum(total);
}

}  // namespace hatmatrix::subsets::likelihood
