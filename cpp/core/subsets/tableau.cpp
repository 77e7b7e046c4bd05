#include "core/subsets/tableau.hpp"

namespace hatmatrix::subsets {
namespace {

// Below this, what is left of a column's unit sum of squares is lost in rounding.
constexpr double kNegligible = 1e-13;

// The height of the tallest of these columns.
Index tallest(const Problem& problem, Index first, Index count) {
  return *std::max_element(&problem.height[first], &problem.height[first] + count);
}

}  // namespace

Tableau::Tableau(const Problem& problem, Pace& pace)
    : problem_(problem),
      pace_(pace),
      basis_(problem),
      held_(problem.terms.size()),
      a_(0, problem.columns + 1),
      h_(0, std::min(problem.rows, problem.columns) + 1),
      empty_{Doubles(a_.stride()), Doubles(a_.stride())} {
  for (Index j = 0; j <= problem.columns; ++j) {
    empty_.squares[j] = dot(problem.column[j], problem.column[j], problem.height[j]);
    empty_.products[j] = dot(problem.column[j], problem.response(), problem.height[j]);
    pace_.spend(2 * problem.height[j]);
  }
  for (int t = 0; t < std::ssize(problem.terms); ++t) {
    const Term& term = problem.terms[t];
    if (term.width == 1) continue;
    wide_terms_.push_back(t);
    Lines& block = empty_blocks_.emplace_back(term.width, term.width + 1);
    for (Index i = 0; i < term.width; i += kBatch) {
      const Index count = std::min(kBatch, term.width - i);
      const auto columns = stripe(problem.column, term.first + i);
      const Shape shape{term.width - i, count, tallest(problem, term.first + i, count)};
      cross_products(stripe(block, i, i), columns, columns, shape);
      pace_.spend(shape.count * shape.depth * shape.length);
    }
  }
  outlook_.rss_with.resize(std::max<Index>(a_.stride(), std::ssize(problem.terms)));
  outlook_.size_with.resize(problem.terms.size());
  clear();
}

bool Tableau::can_add(int term, int dropped) const {
  const Index others = std::ssize(terms_) - (dropped >= 0 ? 1 : 0);
  const auto stays = [&](int margin) { return margin != dropped && holds(margin); };
  return !holds(term) && others < problem_.max_terms &&
         std::ranges::all_of(problem_.terms[term].needs, stays);
}

bool Tableau::can_drop(int term) const {
  return !problem_.terms[term].included &&
         std::ranges::none_of(problem_.terms[term].needed_by,
                              [&](int other) { return holds(other); });
}

void Tableau::clear() {
  basis_.fit({}, pace_);
  terms_.clear();
  width_ = 0;
  std::ranges::fill(held_, 0);
  current_ = empty_;
  blocks_ = empty_blocks_;
  torn_ = false;
}

void Tableau::refresh() {
  if (!drifted_ || moves_ < basis_.size()) return;
  const Terms terms = terms_;
  clear();
  add(terms);
  drifted_ = false;
  moves_ = 0;
}

void Tableau::shift(Sums& sums, Index count, double sign) const {
  for (Index i = 0; i < count; ++i) {
    const double* row = directions_[i] + b_;
    const double response = sign * row[problem_.columns];
    for (Index j = 0; j <= problem_.columns; j += kWidth) {
      const Vec b = simd::load(row + j);
      simd::store(&sums.squares[j], simd::load(&sums.squares[j]) + sign * b * b);
      simd::store(&sums.products[j], simd::load(&sums.products[j]) + response * b);
    }
  }
}

void Tableau::shift(Lines& block, const Term& term, Index count, double sign) const {
  if (count == 0) return;
  for (Index i = 0; i < term.width; i += kBatch) {
    const auto b = stripe(directions_, 0, b_ + term.first + i);
    add_products(stripe(block, i, i), sign, b, b,
                 {std::min(kBatch, term.width - i), count, term.width - i});
  }
}

// The sign is 1 for directions gained, and -1 for those lost.
void Tableau::apply(Index count, double sign) {
  shift(current_, count, -sign);
  for (Index w = 0; w < std::ssize(wide_terms_); ++w) {
    shift(blocks_[w], problem_.terms[wide_terms_[w]], count, -sign);
  }
  const Index k = basis_.size();
  const auto v = stripe(directions_, 0, v_);
  add_products(stripe(a_), sign, v, stripe(directions_, 0, b_), {k, count, problem_.columns + 1});
  add_products(stripe(h_), sign, v, v, {k, count, k});
  moves_ += count;
}

// Takes in the directions of the basis from position `first` on.
void Tableau::gain_directions(Index first) {
  const Index k = basis_.size();
  const Index count = k - first;
  const Index length = problem_.columns + 1;
  b_ = 0;
  v_ = a_.stride();
  directions_.reshape(count, v_ + k);
  constexpr Index kLikeHeights = 16;
  for (Index j = 0; j < length; j += kLikeHeights) {
    const Index others = std::min(kLikeHeights, length - j);
    const Index height = std::min(tallest(problem_, j, others), basis_.height());
    cross_products(stripe(directions_, 0, j), basis_.directions(first), stripe(problem_.column, j),
                   {others, count, height});
  }

  a_.grow(k);
  h_.grow(k);
  for (Index i = 0; i < first; ++i) std::fill(h_[i] + first, h_[i] + padded(k), 0.0);
  for (Index i = 0; i < count; ++i) {
    std::fill_n(a_[first + i], a_.stride(), 0.0);
    std::fill_n(h_[first + i], h_.stride(), 0.0);
    std::fill(directions_[i] + length, directions_[i] + directions_.stride(), 0.0);
    const Index column = basis_.columns()[first + i];
    double* v = directions_[i] + v_;
    for (Index l = 0; l < first; ++l) v[l] = -a_[l][column];
    v[first + i] = 1;
    for (Index l = 0; l < i; ++l) add_multiple(v, -directions_[l][column], directions_[l] + v_, k);
    const double inverse = 1 / basis_.pivot(first + i);
    for (Index l = 0; l < k; ++l) v[l] *= inverse;
  }
  apply(count, 1);
  pace_.spend(count * (problem_.rows + 3 * k) * length);
}

// inv(L) A and inv(L) H at these positions, where LL' is their block of H. Only the entries of b
// from `from` on are found, and the first `v_length` of v.
void Tableau::find_lost_directions(std::span<const Index> positions, Index from, Index v_length) {
  const Index count = std::ssize(positions);
  b_ = padded(count) - from;
  v_ = b_ + a_.stride();
  // A vector more, since a term's part of b may start anywhere.
  directions_.reshape(count, v_ + v_length + kWidth);
  for (Index i = 0; i < count; ++i) {
    double* line = directions_[i];
    std::fill_n(line, padded(count), 0.0);
    for (Index j = i; j < count; ++j) line[j] = h_[positions[i]][positions[j]];
    std::copy(a_[positions[i]] + from, a_[positions[i] + 1], line + padded(count));
    std::copy_n(h_[positions[i]], v_length, line + v_);
    std::fill(line + v_ + v_length, line + directions_.stride(), 0.0);
  }
  whiten(stripe(directions_), count, v_ + v_length, 0);
  pace_.spend(count * count * directions_.stride());
}

void Tableau::lose_directions(std::span<const Index> positions) {
  find_lost_directions(positions, 0, basis_.size());
  apply(std::ssize(positions), -1);
  pace_.spend(4 * std::ssize(positions) * basis_.size() * problem_.columns);
}

void Tableau::add_columns(const std::vector<Index>& columns) {
  for (Index first = 0; first < std::ssize(columns); first += kBatch) {
    const Index before = basis_.size();
    basis_.add(std::span(columns).subspan(first, std::min(kBatch, std::ssize(columns) - first)),
               pace_);
    if (basis_.size() > before) gain_directions(before);
  }
}

void Tableau::add(const Terms& terms) {
  torn_ = true;
  std::vector<Index> columns;
  for (const int t : terms) {
    terms_.insert(std::ranges::lower_bound(terms_, t), t);
    held_[t] = 1;
    const Term& term = problem_.terms[t];
    for (Index j = 0; j < term.width; ++j) columns.push_back(term.first + j);
  }
  width_ += std::ssize(columns);
  add_columns(columns);
  torn_ = false;
}

// The model's columns that depend on the others, and so are not in the basis.
std::vector<Index> Tableau::spare_columns(int other_than) const {
  std::vector<Index> columns;
  if (width_ == basis_.size()) return columns;
  for (const int t : terms_) {
    const Term& term = problem_.terms[t];
    for (Index column = term.first; column < term.first + term.width; ++column) {
      if (t != other_than && !basis_.holds(column) && problem_.height[column] > 0) {
        columns.push_back(column);
      }
    }
  }
  return columns;
}

void Tableau::find_positions(int term) {
  const Term& wanted = problem_.terms[term];
  positions_.clear();
  for (Index column = wanted.first; column < wanted.first + wanted.width; ++column) {
    if (basis_.holds(column)) positions_.push_back(basis_.position(column));
  }
  std::ranges::sort(positions_);
}

void Tableau::drop(int term) {
  torn_ = true;
  const std::vector<Index> spare = spare_columns(term);
  std::erase(terms_, term);
  held_[term] = 0;
  width_ -= problem_.terms[term].width;
  find_positions(term);
  const Index count = std::ssize(positions_);
  for (Index first = 0; first < count; first += kBatch) {
    lose_directions(std::span(positions_).subspan(first, std::min(kBatch, count - first)));
  }

  // Close the gaps, which are now zero.
  const Index k = basis_.size();
  const Index gap = count > 0 ? positions_.front() : k;
  std::vector<Index> kept;
  for (Index i = gap; i < k; ++i) {
    if (!std::ranges::binary_search(positions_, i)) kept.push_back(i);
  }
  for (Index i = 0; i < std::ssize(kept); ++i) {
    std::copy_n(a_[kept[i]], a_.stride(), a_[gap + i]);
    std::copy_n(h_[kept[i]], k, h_[gap + i]);
  }
  for (Index i = 0; i < k - count; ++i) {
    double* line = h_[i];
    for (Index j = 0; j < count; ++j) {
      const Index end = j + 1 < count ? positions_[j + 1] : k;
      std::copy(line + positions_[j] + 1, line + end, line + positions_[j] - j);
    }
  }
  if (!basis_.drop(positions_, pace_)) {
    const Terms terms = terms_;
    clear();
    return add(terms);
  }

  constexpr double kDrift = 1e-7;
  const double rss = basis_.rss();
  if (!(std::abs(current_.squares[problem_.columns] - rss) <= kDrift * rss + kNegligible)) {
    drifted_ = true;
  }
  // Columns that depended on those dropped now count.
  add_columns(spare);
  torn_ = false;
}

// Finds the directions that would go with a term, and returns their number.
Index Tableau::give_back(int term, bool additions) {
  find_positions(term);
  const Index count = std::ssize(positions_);
  const std::vector<Index> spare = spare_columns(term);
  const bool only_response = !additions && spare.empty();
  if (only_response && count == 1) {
    const Index at = positions_.front();
    const double slope = a_[at][problem_.columns];
    outlook_.rss += h_[at][at] > 0 ? slope * slope / h_[at][at] : 0;
    --outlook_.size;
    return 0;
  }
  find_lost_directions(positions_, only_response ? problem_.columns / kWidth * kWidth : 0, 0);

  // What other terms' spare columns have of these directions is not lost.
  Index rank = count;
  std::vector<double> part(spare.empty() ? 0 : count);
  Doubles shared;
  for (const Index column : spare) {
    double squares = 0;
    for (Index i = 0; i < count; ++i) {
      part[i] = directions_[i][b_ + column];
      squares += part[i] * part[i];
    }
    if (squares <= kNegligible || rank == 0) continue;
    shared.assign(a_.stride(), 0);
    for (Index i = 0; i < count; ++i) {
      add_multiple(shared.data(), part[i] / squares, directions_[i] + b_, a_.stride());
    }
    for (Index i = 0; i < count; ++i) {
      add_multiple(directions_[i] + b_, -part[i], shared.data(), a_.stride());
    }
    --rank;
    pace_.spend(2 * count * a_.stride());
  }
  for (Index i = 0; i < count && rank > 0; ++i) {
    const double response = directions_[i][b_ + problem_.columns];
    outlook_.rss += response * response;
  }
  outlook_.size -= problem_.size_of(1, rank);
  return count;
}

void Tableau::predict_additions(int dropped, Index lost) {
  trial_ = current_;
  shift(trial_, lost, 1);
  Doubles& rss_with = outlook_.rss_with;
  for (Index j = 0; j < problem_.columns; j += kWidth) {
    const Vec square = simd::load(&trial_.squares[j]);
    const Vec product = simd::load(&trial_.products[j]);
    const Vec rss = simd::max(outlook_.rss - product * product / square, Vec{});
    simd::store(&rss_with[j], square > kNegligible ? rss : simd::broadcast(kInfinity));
  }
  std::ranges::fill(outlook_.size_with, outlook_.size + 1);
  pace_.spend(20 * problem_.columns);
  if (wide_terms_.empty()) return;

  // No term is empty, so moving from columns to terms in place overwrites nothing still needed.
  for (int t = 0; t < std::ssize(problem_.terms); ++t) {
    rss_with[t] = rss_with[problem_.terms[t].first];
  }
  for (Index w = 0; w < std::ssize(wide_terms_); ++w) {
    const int t = wide_terms_[w];
    const Term& term = problem_.terms[t];
    rss_with[t] = kInfinity;
    if (!can_add(t, dropped)) continue;
    block_ = blocks_[w];
    shift(block_, term, lost, 1);
    for (Index i = 0; i < term.width; ++i) block_[i][term.width] = trial_.products[term.first + i];
    const Index rank = whiten(stripe(block_), term.width, term.width + 1, kNegligible);
    double gain = 0;
    for (Index i = 0; i < term.width; ++i) gain += block_[i][term.width] * block_[i][term.width];
    if (rank > 0) rss_with[t] = std::max(0.0, outlook_.rss - gain);
    outlook_.size_with[t] = outlook_.size + problem_.size_of(1, rank);
    pace_.spend(term.width * term.width * (term.width + lost));
  }
}

const Tableau::Outlook& Tableau::outlook(int dropped, bool additions) {
  outlook_.size = size();
  outlook_.rss = basis_.rss();
  const Index lost = dropped >= 0 ? give_back(dropped, additions) : 0;
  if (additions) predict_additions(dropped, lost);
  return outlook_;
}

}  // namespace hatmatrix::subsets
