#include "core/subsets/basis.hpp"

#include <array>
#include <cmath>
#include <numeric>

namespace hatmatrix::subsets {

Basis::Basis(const Problem& problem)
    : problem_(problem),
      position_(problem.columns, -1),
      q_(0, problem.column.stride()),
      r_(0, problem.column.stride()),
      residual_(problem.response(), problem.response() + problem.column.stride()),
      amounts_(problem.column.stride()) {}

void Basis::keep_first(Index count) {
  for (Index i = count; i < size(); ++i) position_[columns_[i]] = -1;
  rss_.reset();
  columns_.resize(count);
  heights_.resize(count);
  double* residual = residual_.data();
  std::copy_n(problem_.response(), residual_.size(), residual);
  for (Index i = 0; i < count; ++i) {
    add_multiple(residual, -dot(q_[i], residual, heights_[i]), q_[i], heights_[i]);
  }
}

void Basis::fit(const Terms& terms, Pace& pace) {
  const Index shared = std::ranges::mismatch(terms, fitted_).in1 - terms.begin();
  starts_.resize(fitted_.size());
  starts_.push_back(fitted_.empty() ? 0 : size());
  keep_first(starts_[shared]);
  starts_.resize(shared);
  fitted_.clear();
  for (const int t : std::span(terms).subspan(shared)) {
    starts_.push_back(size());
    const Term& term = problem_.terms[t];
    for (Index j = 0; j < term.width; j += kBatch) {
      std::array<Index, kBatch> columns;
      std::iota(columns.begin(), columns.end(), term.first + j);
      add(std::span(columns).first(std::min(kBatch, term.width - j)), pace);
    }
  }
  fitted_ = terms;
}

void Basis::project(double* vector, double* amounts, Index first, Index height) {
  // A few at a time: their products overlap in the pipeline, and the directions stay in cache.
  constexpr Index kFew = 4;
  for (; first < size(); first += kFew) {
    const Index count = std::min(kFew, size() - first);
    double amount[kFew];
    for (Index i = 0; i < count; ++i) {
      amount[i] = dot(q_[first + i], vector, std::min(height, heights_[first + i]));
    }
    for (Index i = 0; i < count; ++i) {
      add_multiple(vector, -amount[i], q_[first + i], heights_[first + i]);
      amounts[first + i] += amount[i];
    }
  }
}

// Takes all the directions out of the `count` lines that follow them.
void Basis::project_batch(Index count, Index height, Pace& pace) {
  const Index k = size();
  overlaps_.reshape(kBatch, kBatch);
  for (Index first = 0; first < k; first += kBatch) {
    const Index depth = std::min(kBatch, k - first);
    const Shape shape{count, depth, std::min(height, heights_[first + depth - 1])};
    cross_products(stripe(overlaps_), stripe(q_, first), stripe(q_, k), shape);
    add_products(stripe(q_, k), -1, stripe(overlaps_), stripe(q_, first), shape);
    for (Index i = 0; i < count; ++i) {
      for (Index l = 0; l < depth; ++l) r_[k + i][first + l] += overlaps_[l][i];
    }
    pace.spend(count * depth * shape.length);
  }
}

void Basis::add(std::span<const Index> columns, Pace& pace) {
  fitted_.clear();
  const Index k = size();
  const Index count = std::ssize(columns);
  if (k == problem_.rows) return;
  q_.grow(k + count);
  r_.grow(k + count);
  Index tallest = height();
  for (Index i = 0; i < count; ++i) {
    std::copy_n(problem_.column[columns[i]], q_.stride(), q_[k + i]);
    std::fill_n(r_[k + i], r_.stride(), 0.0);
    tallest = std::max(tallest, problem_.height[columns[i]]);
  }
  if (count < 4) {
    for (Index i = 0; i < count; ++i) admit(columns[i], k + i, 0, 1);
    pace.spend(2 * count * (k + 4) * problem_.rows);
    return;
  }

  // A second projection of all is far quicker than one of each later.
  project_batch(count, tallest, pace);
  std::array<double, kBatch> lengths;
  for (Index i = 0; i < count; ++i) lengths[i] = std::sqrt(dot(q_[k + i], q_[k + i], tallest));
  const auto has_shrunk = [&](double length) { return length > 0 && length < 0.7; };
  if (std::any_of(lengths.begin(), lengths.begin() + count, has_shrunk)) {
    project_batch(count, tallest, pace);
  } else {
    lengths.fill(1);
  }
  for (Index i = 0; i < count; ++i) admit(columns[i], k + i, k, lengths[i]);
  pace.spend(2 * count * count * tallest);
}

// Makes a direction of the column in that line, unless it depends on those held. It had this length
// before the first `projected` directions were taken out.
void Basis::admit(Index column, Index line, Index projected, double length) {
  const Index k = size();
  if (k == problem_.rows) return;
  double* q = q_[k];
  if (line > k) {
    std::copy_n(q_[line], q_.stride(), q);
    std::copy_n(r_[line], r_.stride(), r_[k]);
  }
  const Index height = std::max(problem_.height[column], this->height());

  // Project again whenever cancellation has magnified what the last projection left behind.
  for (double before = kInfinity; length < 0.5 * before; projected = 0) {
    before = length;
    project(q, r_[k], projected, height);
    length = std::sqrt(dot(q, q, height));
    if (length <= problem_.noise[column]) return;
  }
  // The columns that make this one up bring their own rounding with them.
  constexpr double kClearlyIndependent = 1e-6;
  if (length < kClearlyIndependent) {
    const double* parts = coefficients(column);
    double inherited = 0;
    for (Index i = 0; i < k; ++i) {
      inherited = std::max(inherited, std::abs(parts[i]) * problem_.noise[columns_[i]]);
    }
    if (length <= inherited) return;
  }

  const double inverse = 1 / length;
  for (Index i = 0; i < height; i += kWidth) simd::store(q + i, simd::load(q + i) * inverse);
  r_[k][k] = length;
  add_multiple(residual_.data(), -dot(q, residual_.data(), height), q, height);
  columns_.push_back(column);
  heights_.push_back(height);
  position_[column] = k;
  rss_.reset();
}

bool Basis::drop(std::span<const Index> positions, Pace& pace) {
  fitted_.clear();
  const Index count = std::ssize(positions);
  const Index left = size() - count;
  // For many columns it is quicker to add the later ones again than to rotate them.
  if (count < kBatch || 8 * count < left) {
    for (Index i = count - 1; i >= 0; --i) {
      rotate_out(positions[i]);
      pace.spend(4 * (size() - positions[i]) * problem_.rows);
    }
    return true;
  }
  std::vector<Index> later;
  for (Index i = positions.front(); i < size(); ++i) {
    if (!std::ranges::binary_search(positions, i)) later.push_back(columns_[i]);
  }
  keep_first(positions.front());
  for (Index first = 0; first < std::ssize(later); first += kBatch) {
    add(std::span(later).subspan(first, std::min(kBatch, std::ssize(later) - first)), pace);
  }
  return size() == left;
}

void Basis::rotate_out(Index position) {
  position_[columns_[position]] = -1;
  rss_.reset();
  columns_.erase(columns_.begin() + position);
  const Index k = size();
  for (Index j = position; j < k; ++j) {
    position_[columns_[j]] = j;
    std::copy_n(r_[j + 1], j + 2, r_[j]);
  }

  // Givens rotations clear the subdiagonal that the gap leaves.
  for (Index i = position; i < k; ++i) {
    const double length = std::sqrt(r_[i][i] * r_[i][i] + r_[i][i + 1] * r_[i][i + 1]);
    const double cosine = r_[i][i] / length;
    const double sine = r_[i][i + 1] / length;
    for (Index j = i; j < k; ++j) {
      const double upper = r_[j][i];
      r_[j][i] = cosine * upper + sine * r_[j][i + 1];
      r_[j][i + 1] = cosine * r_[j][i + 1] - sine * upper;
    }
    r_[i][i + 1] = 0;
    heights_[i] = heights_[i + 1];
    for (Index row = 0; row < heights_[i]; row += kWidth) {
      const Vec upper = simd::load(q_[i] + row);
      const Vec lower = simd::load(q_[i + 1] + row);
      simd::store(q_[i] + row, cosine * upper + sine * lower);
      simd::store(q_[i + 1] + row, cosine * lower - sine * upper);
    }
  }
  const Index height = heights_.back();
  add_multiple(residual_.data(), dot(q_[k], problem_.response(), height), q_[k], height);
  heights_.pop_back();
}

const double* Basis::coefficients(Index column) {
  std::ranges::fill(amounts_, 0.0);
  for (Index i = 0; i < size(); ++i) amounts_[i] = dot(q_[i], problem_.column[column], heights_[i]);
  for (Index i = size() - 1; i >= 0; --i) {
    const double coefficient = amounts_[i] / pivot(i);
    add_multiple(amounts_.data(), -coefficient, r_[i], i);
    amounts_[i] = coefficient;
  }
  return amounts_.data();
}

double Basis::rss() {
  if (!rss_) rss_ = find_rss();
  return *rss_;
}

double Basis::find_rss() {
  const double rss = dot(residual_.data(), residual_.data(), problem_.rows);
  if (rss <= problem_.perfect() || size() == problem_.rows) return 0;
  constexpr double kClearlyImperfect = 1e-18;
  if (rss > kClearlyImperfect) return rss;
  const double* slopes = coefficients(problem_.columns);
  double inherited = 0;
  for (Index i = 0; i < size(); ++i) {
    inherited = std::max(inherited, std::abs(slopes[i]) * problem_.noise[columns_[i]]);
  }
  return rss <= inherited * inherited ? 0 : rss;
}

bool Basis::has_idle_term(const Terms& terms, Pace& pace) {
  Index spare = -size();
  for (const int t : terms) spare += problem_.terms[t].width;
  if (spare == 0) return false;

  // Only a term whose every column takes part in some dependence can be idle.
  constexpr double kNegligible = 1e-9;
  std::vector<char> involved(problem_.columns);
  for (const int t : terms) {
    const Term& term = problem_.terms[t];
    for (Index column = term.first; column < term.first + term.width; ++column) {
      if (holds(column)) continue;
      involved[column] = 1;
      if (problem_.height[column] == 0) continue;
      pace.spend(size() * problem_.rows);
      const double* parts = coefficients(column);
      for (Index i = 0; i < size(); ++i) {
        if (std::abs(parts[i]) > kNegligible) involved[columns_[i]] = 1;
      }
    }
  }
  const auto is_member = [&](int t) { return std::ranges::binary_search(terms, t); };
  return std::ranges::any_of(terms, [&](int t) {
    const Term& term = problem_.terms[t];
    const auto first = involved.begin() + term.first;
    if (term.included || term.width > spare || std::ranges::any_of(term.needed_by, is_member) ||
        std::count(first, first + term.width, 1) < term.width) {
      return false;
    }
    Terms others = terms;
    std::erase(others, t);
    Basis without(problem_);
    without.fit(others, pace);
    return without.size() >= size();
  });
}

}  // namespace hatmatrix::subsets
