#include "core/subsets/term_tree.hpp"

#include "core/subsets/small_solve.hpp"

namespace hatmatrix::subsets {
namespace {

std::vector<Index> columns_of(const Parts& parts) {
  std::vector<Index> columns;
  columns.reserve(total_width(parts));
  for (const Part& part : parts) {
    for (Index j = 0; j < part.width; ++j) columns.push_back(part.first + j);
  }
  return columns;
}

}  // namespace

// Weakest first.
TermTree::Prices TermTree::price(const Inverse& node) {
  Prices prices;
  prices.reserve(node.free.size());
  direction_.assign(node.b.begin(), node.b.end());
  for (const Part& part : node.free) {
    block_.resize(packed(part.width));
    for (Index i = 0; i < part.width; ++i) {
      std::copy_n(node.c[part.first + i] + part.first, i + 1, &block_[packed(i)]);
    }
    factor_block(block_.data(), part.width, 0);
    prices.push_back({part, solve_lower(block_.data(), part.width, &direction_[part.first])});
    solve_upper(block_.data(), part.width, &direction_[part.first]);
  }
  std::ranges::sort(prices, {}, &Price::alone);

  // Along w a term's coefficient and its diagonal entry are both its cost alone.
  const Index columns = std::ssize(node.b);
  rows_.reshape(1, columns);
  double* row = rows_[0];
  for (Price& price : prices) price.share = price.alone;
  for (auto price = prices.begin(); price != prices.end(); ++price) {
    if (!(price->share > 0)) {
      price->share = 0;
      continue;
    }
    const double multiplier = price->share / price->alone;
    price->share *= multiplier;
    std::fill_n(row, columns, 0.0);
    for (Index j = price->part.first; j < price->part.first + price->part.width; ++j) {
      add_multiple(row, multiplier * direction_[j], node.c[j], columns);
    }
    for (auto later = price + 1; later != prices.end(); ++later) {
      double overlap = 0;
      for (Index j = later->part.first; j < later->part.first + later->part.width; ++j) {
        overlap += row[j] * direction_[j];
      }
      later->share -= std::max(overlap, 0.0);
    }
  }
  worker_.spend(4 * columns * columns + 500);
  return prices;
}

Sizes TermTree::possible(const Inverse& node, Sizes sizes) const {
  const Problem& problem = worker_.problem();
  const Index least = node.size - problem.size_of(std::ssize(node.free), total_width(node.free));
  const Index most = least + most_added(problem, node.free, std::ssize(node.fixed));
  return {std::max(sizes.least, least), std::min(sizes.most, most)};
}

Sizes TermTree::open(const Inverse& node, const Prices& prices, Sizes sizes) {
  const Problem& problem = worker_.problem();
  sizes = possible(node, sizes);
  const Index most = node.size - sizes.least;
  if (sizes.empty()) return sizes;

  // A knapsack: the least sum of shares for each number of columns dropped. The first term to make
  // a number reachable is the weakest that can be the strongest of them.
  bounds_.assign(2 * (most + 1), kInfinity);
  double* sums = bounds_.data();
  double* strongest = sums + most + 1;
  sums[0] = strongest[0] = 0;
  Index reach = 0;
  for (const Price& price : prices) {
    const Index step = problem.size_of(1, price.part.width);
    reach = std::min(most, reach + step);
    for (Index q = reach; q >= step; --q) {
      sums[q] = std::min(sums[q], sums[q - step] + price.share);
      if (sums[q] < kInfinity) strongest[q] = std::min(strongest[q], price.alone);
    }
  }
  const auto closed = [&](Index size) {
    const double cost = std::max(sums[node.size - size], strongest[node.size - size]);
    return cost == kInfinity || node.rss + cost > node.widened(worker_.limit(size));
  };
  while (!sizes.empty() && closed(sizes.most)) --sizes.most;
  while (!sizes.empty() && closed(sizes.least)) ++sizes.least;
  return sizes;
}

// The strongest term. But margins go first, since much is dropped with them, and so do the last few
// wide terms, so that the column tree can take over.
int TermTree::choose(const Inverse& node, const Prices& prices) const {
  constexpr Index kFewWide = 6;
  Index wide = 0;
  int strongest_wide = -1;
  for (auto price = prices.rbegin(); price != prices.rend(); ++price) {
    const int term = price->part.term;
    if (is_entangled(worker_.problem(), {term, 0, 1}, node.free)) return term;
    if (price->part.width > 1 && wide++ == 0) strongest_wide = term;
  }
  return wide <= kFewWide ? strongest_wide : prices.back().part.term;
}

void TermTree::drop(const Inverse& node, const Split& split, Sizes sizes) {
  const std::vector<Index> dropped = columns_of(split.settled);
  const std::vector<Index> kept = columns_of(split.free);
  const Index width = std::ssize(dropped);
  const Index m = std::ssize(kept);
  const Index size = node.size - worker_.problem().size_of(std::ssize(split.settled), width);
  sizes.most = std::min(sizes.most, size);
  if (sizes.empty()) return;

  block_.resize(packed(width));
  std::vector<double> amounts(width);
  for (Index i = 0; i < width; ++i) {
    for (Index j = 0; j <= i; ++j) block_[packed(i, j)] = node.c[dropped[i]][dropped[j]];
    amounts[i] = node.b[dropped[i]];
  }
  factor_block(block_.data(), width, 0);
  const double rss = node.rss + solve_lower(block_.data(), width, amounts.data());
  while (!sizes.empty() && rss > node.widened(worker_.limit(sizes.most))) --sizes.most;
  while (!sizes.empty() && rss > node.widened(worker_.limit(sizes.least))) ++sizes.least;
  if (sizes.empty()) return;

  Inverse child{node.fixed, split.free, size, rss, Lines(m, m), Doubles(padded(m)), node.slop};
  Index first = 0;
  for (Part& part : child.free) part.first = std::exchange(first, first + part.width);
  for (Index j = 0; j < m; ++j) child.b[j] = node.b[kept[j]];
  // With A = inv(L) C[dropped, kept], the child has C - A'A and b - A' inv(L) b[dropped].
  rows_.reshape(width, m);
  for (Index i = 0; i < width; ++i) {
    double* row = rows_[i];
    for (Index j = 0; j < m; ++j) row[j] = node.c[dropped[i]][kept[j]];
    std::fill(row + m, row + rows_.stride(), 0.0);
    for (Index l = 0; l < i; ++l) add_multiple(row, -block_[packed(i, l)], rows_[l], m);
    for (Index j = 0; j < m; ++j) row[j] *= block_[packed(i, i)];
    add_multiple(child.b.data(), -amounts[i], row, m);
  }
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; j < m; ++j) child.c[i][j] = node.c[kept[i]][kept[j]];
    for (Index l = 0; l < width; ++l) add_multiple(child.c[i], -rows_[l][i], rows_[l], m);
    worker_.spend(m * (width + 8));
  }
  explore(std::move(child), sizes);
}

void TermTree::explore(Inverse node, Sizes sizes) {
  const Problem& problem = worker_.problem();
  sizes = possible(node, sizes);
  if (sizes.empty()) return;
  if (all_plain(problem, node.free)) return columns_.explore(node, sizes);
  if (sizes.most >= node.size) {
    if (node.rss <= node.widened(worker_.limit(node.size))) {
      Terms terms = terms_of(node.free);
      terms.insert(terms.end(), node.fixed.begin(), node.fixed.end());
      worker_.submit(std::move(terms));
    }
    sizes.most = node.size - 1;
  }

  // Each round explores the models that lack one term, and goes on with those that hold it.
  Prices prices = price(node);
  while (true) {
    sizes = open(node, prices, sizes);
    if (sizes.empty()) return;
    if (all_plain(problem, node.free)) return columns_.explore(node, sizes);
    const int term = choose(node, prices);
    const Split dropping = split_dropping(problem, node.free, term);
    Split fixing = split_fixing(problem, node.free, term);
    Terms fixed = terms_of(fixing.settled);
    fixed.insert(fixed.end(), node.fixed.begin(), node.fixed.end());
    bool given = false;
    {
      const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
        if (std::exchange(given, true)) return std::nullopt;
        return Branch{fixed, terms_of(fixing.free), sizes};
      });
      drop(node, dropping, sizes);
    }
    if (given) return;
    node.fixed = std::move(fixed);
    node.free = std::move(fixing.free);
    std::erase_if(prices, [&](const Price& price) {
      return std::ranges::binary_search(fixing.settled, price.part.term, {}, &Part::term);
    });
  }
}

}  // namespace hatmatrix::subsets
