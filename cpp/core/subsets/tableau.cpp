#include "core/subsets/tableau.hpp"

#include "core/subsets/small_solve.hpp"

namespace hatmatrix::subsets {
namespace {

// Below this, what is left of a column's unit sum of squares is lost in rounding.
constexpr double kNegligible = 1e-13;

}  // namespace

Tableau::Tableau(const Problem& problem, Pace& pace)
    : problem_(problem),
      pace_(pace),
      basis_(problem),
      held_(problem.terms.size()),
      block_start_(problem.terms.size()),
      a_(0, problem.columns + 1),
      h_(0, std::min(problem.rows, problem.columns) + 1),
      row_(a_.stride()),
      rows_(0, problem.columns + 1) {
  const auto product = [&](Index i, Index j) {
    return dot(problem.column[i], problem.column[j], problem.height[i]);
  };
  empty_.squares.resize(a_.stride());
  empty_.products.resize(a_.stride());
  for (Index j = 0; j <= problem.columns; ++j) {
    empty_.squares[j] = product(j, j);
    empty_.products[j] = product(j, problem.columns);
  }
  for (int t = 0; t < std::ssize(problem.terms); ++t) {
    const Term& term = problem.terms[t];
    if (term.width == 1) continue;
    wide_terms_.push_back(t);
    block_start_[t] = std::ssize(empty_.blocks);
    for (Index i = 0; i < term.width; ++i) {
      for (Index j = 0; j <= i; ++j)
        empty_.blocks.push_back(product(term.first + i, term.first + j));
      pace_.spend(i * problem.rows);
    }
  }
  trial_.rss_with.resize(std::max<Index>(a_.stride(), std::ssize(problem.terms)));
  trial_.size_with.resize(problem.terms.size());
  clear();
}

void Tableau::clear() {
  basis_.fit({}, pace_);
  terms_.clear();
  std::ranges::fill(held_, 0);
  current_ = empty_;
}

void Tableau::refresh() {
  if (!drifted_ || moves_ < basis_.size()) return;
  const Terms terms = terms_;
  clear();
  for (const int term : terms) add(term);
  drifted_ = false;
  moves_ = 0;
}

void Tableau::shift(Outlook& outlook, const double* row, double sign) const {
  const double response = sign * row[problem_.columns];
  for (Index j = 0; j <= problem_.columns; j += kWidth) {
    const Vec a = simd::load(row + j);
    simd::store(&outlook.squares[j], simd::load(&outlook.squares[j]) + sign * a * a);
    simd::store(&outlook.products[j], simd::load(&outlook.products[j]) + response * a);
  }
  double* entry = outlook.blocks.data();
  for (const int t : wide_terms_) {
    const double* a = row + problem_.terms[t].first;
    for (Index i = 0; i < problem_.terms[t].width; ++i) {
      const double factor = sign * a[i];
      for (Index j = 0; j <= i; ++j) *entry++ += factor * a[j];
    }
  }
}

void Tableau::add_column(Index column) {
  if (!basis_.add(column)) return;
  const Index k = basis_.size() - 1;
  const Index length = problem_.columns + 1;
  a_.grow(k + 1);
  h_.grow(k + 1);
  const double inverse = 1 / basis_.pivot(k);
  for (Index j = 0; j < length; ++j) {
    row_[j] = dot(basis_.direction(k), problem_.column[j], problem_.height[j]);
    a_[k][j] = row_[j] * inverse;
  }
  shift(current_, row_.data(), -1);

  std::fill_n(h_[k], h_.stride(), 0.0);
  for (Index i = 0; i < k; ++i) h_[k][i] = -a_[i][column] * inverse * inverse;
  for (Index i = 0; i < k; ++i) {
    const double part = a_[i][column];
    add_multiple(a_[i], -part, a_[k], length);
    add_multiple(h_[i], -part, h_[k], k);
    h_[i][k] = h_[k][i];
  }
  h_[k][k] = inverse * inverse;
  ++moves_;
  pace_.spend((problem_.rows + 3 * k) * length);
}

void Tableau::drop_column(Index position) {
  const Index length = problem_.columns + 1;
  const Index last = basis_.size() - 1;
  const double diagonal = h_[position][position];
  const double inverse = diagonal > 0 ? 1 / diagonal : 0;
  const double scale = std::sqrt(inverse);
  for (Index j = 0; j < length; ++j) row_[j] = a_[position][j] * scale;
  shift(current_, row_.data(), 1);

  for (Index i = 0; i <= last; ++i) {
    if (i == position) continue;
    const double factor = -h_[position][i] * inverse;
    add_multiple(a_[i], factor, a_[position], length);
    add_multiple(h_[i], factor, h_[position], last + 1);
    std::copy(h_[i] + position + 1, h_[i] + last + 1, h_[i] + position);
  }
  std::copy(a_[position + 1], a_[last + 1], a_[position]);
  std::copy(h_[position + 1], h_[last + 1], h_[position]);
  basis_.drop(position);

  constexpr double kDrift = 1e-7;
  const double rss = basis_.rss();
  if (!(std::abs(current_.squares[problem_.columns] - rss) <= kDrift * rss + kNegligible)) {
    drifted_ = true;
  }
  ++moves_;
  pace_.spend(4 * (last + 1) * length);
}

void Tableau::add(int term) {
  terms_.insert(std::ranges::lower_bound(terms_, term), term);
  held_[term] = 1;
  for (Index j = 0; j < problem_.terms[term].width; ++j) add_column(problem_.terms[term].first + j);
}

void Tableau::drop(int term) {
  std::erase(terms_, term);
  held_[term] = 0;
  const Term& dropped = problem_.terms[term];
  for (Index position = basis_.size() - 1; position >= 0; --position) {
    const Index offset = basis_.columns()[position] - dropped.first;
    if (offset >= 0 && offset < dropped.width) drop_column(position);
  }
  // Columns that depended on those dropped now count.
  for (const int t : terms_) {
    const Term& other = problem_.terms[t];
    for (Index column = other.first; column < other.first + other.width; ++column) {
      if (!basis_.holds(column)) add_column(column);
    }
  }
}

void Tableau::give_back(int term, bool additions) {
  const Term& dropped = problem_.terms[term];
  positions_.clear();
  for (Index position = 0; position < basis_.size(); ++position) {
    const Index offset = basis_.columns()[position] - dropped.first;
    if (offset >= 0 && offset < dropped.width) positions_.push_back(position);
  }
  const Index width = std::ssize(positions_);
  block_.resize(packed(width));
  for (Index i = 0; i < width; ++i) {
    for (Index j = 0; j <= i; ++j) block_[packed(i, j)] = h_[positions_[i]][positions_[j]];
  }
  factor_block(block_.data(), width, 0);

  // The rows of inv(L) A, where LL' is the term's block of H.
  rows_.grow(width);
  const Index first = additions ? 0 : problem_.columns / kWidth * kWidth;
  for (Index i = 0; i < width; ++i) {
    for (Index j = first; j <= problem_.columns; j += kWidth) {
      Vec row = simd::load(a_[positions_[i]] + j);
      for (Index l = 0; l < i; ++l) row -= block_[packed(i, l)] * simd::load(rows_[l] + j);
      simd::store(rows_[i] + j, row * block_[packed(i, i)]);
    }
    trial_.rss += rows_[i][problem_.columns] * rows_[i][problem_.columns];
    if (additions) shift(trial_, rows_[i], 1);
  }
  trial_.size -= problem_.size_of(1, width);
}

void Tableau::predict_additions() {
  Doubles& rss_with = trial_.rss_with;
  for (Index j = 0; j < problem_.columns; j += kWidth) {
    const Vec square = simd::load(&trial_.squares[j]);
    const Vec product = simd::load(&trial_.products[j]);
    const Vec rss = simd::max(trial_.rss - product * product / square, Vec{});
    simd::store(&rss_with[j], square > kNegligible ? rss : simd::broadcast(kInfinity));
  }
  std::ranges::fill(trial_.size_with, trial_.size + 1);
  if (wide_terms_.empty()) return;

  // No term is empty, so moving from columns to terms in place overwrites nothing still needed.
  for (int t = 0; t < std::ssize(problem_.terms); ++t) {
    const Term& term = problem_.terms[t];
    rss_with[t] = rss_with[term.first];
    if (term.width == 1 || holds(t)) continue;
    const double* start = &trial_.blocks[block_start_[t]];
    block_.assign(start, start + packed(term.width));
    const Index rank = factor_block(block_.data(), term.width, kNegligible);
    const double gain = solve_lower(block_.data(), term.width, &trial_.products[term.first]);
    rss_with[t] = rank == 0 ? kInfinity : std::max(0.0, trial_.rss - gain);
    trial_.size_with[t] = trial_.size + problem_.size_of(1, rank);
    pace_.spend(term.width * term.width * term.width);
  }
}

const Tableau::Outlook& Tableau::outlook(int dropped, bool additions) {
  trial_.size = size();
  trial_.rss = basis_.rss();
  if (additions) {
    trial_.squares = current_.squares;
    trial_.products = current_.products;
    trial_.blocks = current_.blocks;
    pace_.spend(20 * problem_.columns);
  }
  if (dropped >= 0) give_back(dropped, additions);
  if (additions) predict_additions();
  return trial_;
}

}  // namespace hatmatrix::subsets
