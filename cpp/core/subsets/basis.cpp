#include "core/subsets/basis.hpp"

#include <cmath>

namespace hatmatrix::subsets {

Basis::Basis(const Problem& problem)
    : problem_(problem),
      held_(problem.columns),
      q_(0, problem.column.stride()),
      r_(0, problem.column.stride()),
      residual_(problem.response(), problem.response() + problem.column.stride()),
      amounts_(problem.column.stride()) {}

void Basis::fit(const Terms& terms, Pace& pace) {
  for (const Index column : columns_) held_[column] = 0;
  columns_.clear();
  heights_.clear();
  std::copy_n(problem_.response(), residual_.size(), residual_.data());
  for (const int t : terms) {
    const Term& term = problem_.terms[t];
    for (Index j = 0; j < term.width; ++j) {
      add(term.first + j);
      pace.spend(2 * (size() + 4) * problem_.rows);
    }
  }
}

void Basis::project(double* vector, double* amounts, Index height) {
  // A few at a time: their products overlap in the pipeline, and the directions stay in cache.
  constexpr Index kBatch = 4;
  for (Index first = 0; first < size(); first += kBatch) {
    const Index count = std::min(kBatch, size() - first);
    double amount[kBatch];
    for (Index i = 0; i < count; ++i) {
      amount[i] = dot(q_[first + i], vector, std::min(height, heights_[first + i]));
    }
    for (Index i = 0; i < count; ++i) {
      add_multiple(vector, -amount[i], q_[first + i], heights_[first + i]);
      amounts[first + i] += amount[i];
    }
  }
}

bool Basis::add(Index column) {
  const Index k = size();
  if (k == problem_.rows) return false;
  q_.grow(k + 1);
  r_.grow(k + 1);
  double* q = q_[k];
  std::copy_n(problem_.column[column], q_.stride(), q);
  std::fill_n(r_[k], r_.stride(), 0.0);
  const Index height = std::max(problem_.height[column], k > 0 ? heights_.back() : 0);

  // Project again whenever cancellation has magnified what the last projection left behind.
  double length = 1;
  for (double before = kInfinity; length < 0.5 * before;) {
    before = length;
    project(q, r_[k], height);
    length = std::sqrt(dot(q, q, height));
    if (length <= problem_.noise[column]) return false;
  }
  // The columns that make this one up bring their own rounding with them.
  constexpr double kClearlyIndependent = 1e-6;
  if (length < kClearlyIndependent) {
    const double* parts = coefficients(column);
    double inherited = 0;
    for (Index i = 0; i < k; ++i) {
      inherited = std::max(inherited, std::abs(parts[i]) * problem_.noise[columns_[i]]);
    }
    if (length <= inherited) return false;
  }

  const double inverse = 1 / length;
  for (Index i = 0; i < height; i += kWidth) simd::store(q + i, simd::load(q + i) * inverse);
  r_[k][k] = length;
  add_multiple(residual_.data(), -dot(q, residual_.data(), height), q, height);
  columns_.push_back(column);
  heights_.push_back(height);
  held_[column] = 1;
  return true;
}

void Basis::drop(Index position) {
  held_[columns_[position]] = 0;
  columns_.erase(columns_.begin() + position);
  const Index k = size();
  for (Index j = position; j < k; ++j) std::copy_n(r_[j + 1], k + 1, r_[j]);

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
