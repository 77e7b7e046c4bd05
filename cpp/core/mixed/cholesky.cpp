#include "core/mixed/cholesky.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "core/dense_cholesky.hpp"

namespace hatmatrix::mixed {
namespace {

constexpr Index kLeastTail = 24;
constexpr Index kColumnsBetweenPolls = 256;

// A stable counting sort: each key becomes its rank. Returns where each value's ranks end.
std::vector<Index> rank_keys(std::vector<Index>& keys, Index values) {
  std::vector<Index> next(values);
  for (const Index key : keys) ++next[key];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), Index{0});
  for (Index& key : keys) key = next[key]++;
  return next;
}

}  // namespace

// Sets `place`, and returns where each component ends. Some are empty.
std::vector<Index> Pattern::order_by_component(View<const Index> entries) {
  std::iota(place.begin(), place.end(), Index{0});
  const auto root = [&](Index variable) {
    while (place[variable] != variable) variable = place[variable] = place[place[variable]];
    return variable;
  };
  for (Index row = 0; row < entries.cols; ++row) {
    for (Index a = 1; a < entries.rows; ++a) {
      const Index one = root(entries(0, row));
      const Index other = root(entries(a, row));
      place[std::max(one, other)] = std::min(one, other);
    }
  }
  for (Index variable = 0; variable < size(); ++variable) place[variable] = root(variable);
  return rank_keys(place, size());
}

Pattern::Pattern(View<const Index> entries, Index variables, Index never_dense, double most,
                 Runner& runner)
    : place(variables),
      row_order(entries.cols),
      diagonal(variables),
      tail_end(variables),
      below_start(variables + 1) {
  const std::vector<Index> component_ends = order_by_component(entries);
  std::vector<Index> ranks(entries.cols);
  for (Index row = 0; row < entries.cols; ++row) ranks[row] = place[entries(0, row)];
  const std::vector<Index> row_ends = rank_keys(ranks, variables);
  for (Index row = 0; row < entries.cols; ++row) row_order[ranks[row]] = row;
  std::vector<bool> may_be_dense(variables);
  for (Index v = never_dense; v < variables; ++v) may_be_dense[place[v]] = true;

  // A column has the variables of the rows that start at it, and of its children: the columns
  // whose first entry below the diagonal it is.
  std::vector<Index> last_child(variables, -1);
  std::vector<Index> sibling(variables, -1);
  std::vector<Index> seen_in(variables, -1);
  Index j = 0;
  const auto add = [&](Index row) {
    if (row != j && std::exchange(seen_in[row], j) != j) below.push_back(row);
  };
  const auto check_size = [&, longest = std::pow(most, 1.5)] {
    if (values + std::ssize(below) > most || operations > longest) {
      throw std::length_error("the factor is too large");
    }
  };
  for (const Index end : component_ends) {
    for (; j < end; ++j) {
      for (Index at = j > 0 ? row_ends[j - 1] : 0; at < row_ends[j]; ++at) {
        for (Index a = 1; a < entries.rows; ++a) add(place[entries(a, row_order[at])]);
      }
      for (Index child = last_child[j]; child >= 0; child = sibling[child]) {
        for (Index at = below_start[child]; at < below_start[child + 1]; ++at) add(below[at]);
      }
      const Index count = std::ssize(below) - below_start[j];
      if (may_be_dense[j] && end - j >= kLeastTail && 4 * count >= end - j) {
        below.resize(below_start[j]);
        break;
      }
      std::sort(below.begin() + below_start[j], below.end());
      below_start[j + 1] = std::ssize(below);
      if (count > 0) sibling[j] = std::exchange(last_child[below[below_start[j]]], j);
      diagonal[j] = values;
      values += count + 1;
      operations += 16.0 * count * count;  // scattered, and so much slower than a tail's
      check_size();
      if (j % kColumnsBetweenPolls == 0) runner.poll();
    }
    if (j == end) continue;
    const Tail tail = tails.emplace_back(Tail{j, end - j});
    for (; j < end; ++j) {
      diagonal[j] = values + (j - tail.first) * (tail.size + 1);
      tail_end[j] = end;
      below_start[j + 1] = below_start[j];
    }
    values += tail.size * tail.size;
    operations += std::pow(tail.size, 3);
    check_size();
  }
}

Index Pattern::position(Index row, Index column) const {
  if (row == column || is_dense(column)) return diagonal[column] + row - column;
  const Index* const first = below.data() + below_start[column];
  const Index* const last = below.data() + below_start[column + 1];
  return diagonal[column] + 1 + (std::lower_bound(first, last, row) - first);
}

template <class Visit>
void Pattern::for_each_pair(Index column, const Visit& visit) const {
  const Index* const rows = below.data() + below_start[column];
  const Index count = below_start[column + 1] - below_start[column];
  for (Index a = 0; a < count; ++a) {
    if (is_dense(rows[a])) {
      const Index origin = diagonal[rows[a]] - rows[a];
      for (Index b = a; b < count; ++b) visit(a, b, origin + rows[b]);
      continue;
    }
    visit(a, a, diagonal[rows[a]]);
    // That column has every later row of this one, and most often has them side by side.
    const Index* const own = below.data() + below_start[rows[a]];
    const Index* const end = below.data() + below_start[rows[a] + 1];
    const Index* at = own;
    for (Index b = a + 1; b < count; ++b, ++at) {
      if (*at != rows[b]) at = std::lower_bound(at, end, rows[b]);
      visit(a, b, diagonal[rows[a]] + 1 + (at - own));
    }
  }
}

Cholesky::Cholesky(const Pattern& pattern) : values(pattern.values), pattern_(pattern) {
  for (const Index at : pattern.diagonal) values[at] = 1;
}

MatrixView Cholesky::tail(Pattern::Tail which) {
  return {&values[pattern_.diagonal[which.first]], which.size, which.size, which.size};
}

bool Cholesky::factorise(Runner& runner) {
  const Pattern& p = pattern_;
  first_diagonal_.resize(p.size());
  for (Index j = 0; j < p.size(); ++j) first_diagonal_[j] = values[p.diagonal[j]];
  std::vector<double> unscaled;
  for (Index j = 0; j < p.size(); ++j) {
    const Index count = p.below_start[j + 1] - p.below_start[j];
    if (count == 0) continue;
    double* const column = &values[p.diagonal[j] + 1];
    unscaled.assign(column, column + count);
    for (Index a = 0; a < count; ++a) column[a] /= column[-1];
    p.for_each_pair(j, [&](Index a, Index b, Index at) { values[at] -= column[a] * unscaled[b]; });
    if (j % kColumnsBetweenPolls == 0) runner.poll();
  }
  for (const Pattern::Tail which : p.tails) {
    if (!factorise_dense(tail(which), runner)) return false;
  }
  // One logarithm serves many pivots.
  double product = 1;
  for (Index j = 0; j < p.size(); ++j) {
    const double held = values[p.diagonal[j]];
    const double pivot = p.is_dense(j) ? held * held : held;
    if (!(pivot > 0)) return false;
    product *= pivot;
    if (product > 1e150) log_determinant += std::log(std::exchange(product, 1.0));
  }
  log_determinant += std::log(product);
  return true;
}

void Cholesky::solve(MatrixView sides) const {
  const Pattern& p = pattern_;
  const auto subtract = [&](Index to, Index from, double times) {
    for (Index c = 0; c < sides.rows; ++c) sides(c, to) -= times * sides(c, from);
  };
  for (Index j = 0; j < p.size(); ++j) {
    const double* entry = &values[p.diagonal[j]];
    for (Index at = p.below_start[j]; at < p.below_start[j + 1]; ++at) {
      subtract(p.below[at], j, *++entry);
    }
  }
  for (const auto [first, size] : p.tails) {
    solve_dense({&values[p.diagonal[first]], size, size, size},
                {sides.column(first), sides.rows, size, sides.stride});
  }
  for (Index j = p.size() - 1; j >= 0; --j) {
    if (p.is_dense(j)) continue;
    const double* entry = &values[p.diagonal[j]];
    const double reciprocal = 1 / *entry;
    for (Index c = 0; c < sides.rows; ++c) sides(c, j) *= reciprocal;
    for (Index at = p.below_start[j]; at < p.below_start[j + 1]; ++at) {
      subtract(j, p.below[at], *++entry);
    }
  }
}

void Cholesky::invert_tails(Runner& runner) {
  for (const Pattern::Tail which : pattern_.tails) invert_dense(tail(which), runner);
}

// With l for a column of L and S for the inverse of what follows it, the inverse has -S l there,
// and 1 / d + l'S l on the diagonal.
void Cholesky::invert_columns(Runner& runner) {
  const Pattern& p = pattern_;
  std::vector<double> product;
  for (Index j = p.size() - 1; j >= 0; --j) {
    if (p.is_dense(j)) continue;
    double& corner = values[p.diagonal[j]];
    corner = 1 / corner;
    const Index count = p.below_start[j + 1] - p.below_start[j];
    double* const column = &corner + 1;
    product.assign(count, 0.0);
    p.for_each_pair(j, [&](Index a, Index b, Index at) {
      product[b] += values[at] * column[a];
      if (a != b) product[a] += values[at] * column[b];
    });
    for (Index a = 0; a < count; ++a) {
      corner += column[a] * product[a];
      column[a] = -product[a];
    }
    if (j % kColumnsBetweenPolls == 0) runner.poll();
  }
}

double Cholesky::cancellation() const {
  double sum = 0;
  for (Index j = 0; j < pattern_.size(); ++j) {
    sum += first_diagonal_[j] * values[pattern_.diagonal[j]];
  }
  return sum;
}

}  // namespace hatmatrix::mixed
