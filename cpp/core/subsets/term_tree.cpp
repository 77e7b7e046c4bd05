#include "core/subsets/term_tree.hpp"

#include <numeric>
#include <span>
#include <tuple>

#include "core/subsets/blocks.hpp"

namespace hatmatrix::subsets {
namespace {

// The columns of these parts, in as few runs as possible.
Parts runs_of(const Parts& parts) {
  Parts runs;
  for (const Part& part : parts) {
    if (!runs.empty() && runs.back().first + runs.back().width == part.first) {
      runs.back().width += part.width;
    } else {
      runs.push_back(part);
    }
  }
  return runs;
}

void gather(const double* from, const Parts& runs, double* to) {
  for (const Part& run : runs) to = std::copy_n(from + run.first, run.width, to);
}

// The size of the model with the fixed terms alone.
Index least_size(const Problem& problem, const Inverse& node) {
  return node.size - problem.size_of(std::ssize(node.free), total_width(node.free));
}

}  // namespace

// Finds the term's direction w, and returns its cost alone.
double TermTree::aim(const Inverse& node, const Part& part) {
  const Index width = part.width;
  const double* b = &node.b[part.first];
  double* w = &direction_[part.first];
  if (width == 1) {
    const double c = node.c[part.first][part.first];
    w[0] = c > 0 ? b[0] / c : 0;
    return w[0] * b[0];
  }
  block_.reshape(width, width + 1);
  for (Index i = 0; i < width; ++i) {
    std::fill_n(block_[i] + block_.stride() - kWidth, kWidth, 0.0);
    std::copy_n(node.c[part.first + i] + part.first, width, block_[i]);
    block_[i][width] = b[i];
  }
  whiten(stripe(block_), width, width + 1, 0);
  double cost = 0;
  for (Index i = width - 1; i >= 0; --i) {
    const double* line = block_[i];
    double amount = line[width];
    cost += amount * amount;
    for (Index j = width - 1; j > i; --j) amount -= line[j] * w[j];
    w[i] = line[i] > 0 ? amount / line[i] : 0;
  }
  worker_.spend(width * width * width / 4);
  return cost;
}

// w'Cw for each pair of free terms.
void TermTree::find_overlaps(const Inverse& node) {
  const Index count = std::ssize(node.free);
  const Index length = node.c.stride();
  rows_.reshape(kWidth, length);
  block_.reshape(length, kWidth);
  overlaps_.reshape(count, count);
  for (Index first = 0; first < count; first += kWidth) {
    std::fill_n(rows_[0], kWidth * length, 0.0);
    for (Index t = first; t < std::min(first + kWidth, count); ++t) {
      const Part& part = node.free[t];
      add_products(stripe(rows_, t - first), 1, {&direction_[part.first], 1},
                   stripe(node.c, part.first), {1, part.width, length});
    }
    // Turned, so that a vector holds one column's entries for several terms.
    for (Index j = 0; j < length; j += kWidth) {
      Vec square[kWidth];
      for (Index i = 0; i < kWidth; ++i) square[i] = simd::load(rows_[i] + j);
      simd::transpose(square);
      for (Index i = 0; i < kWidth; ++i) simd::store(block_[j + i], square[i]);
    }
    for (Index t = 0; t < count; ++t) {
      const Part& part = node.free[t];
      Vec sum{};
      for (Index j = part.first; j < part.first + part.width; ++j) {
        sum += direction_[j] * simd::load(block_[j]);
      }
      simd::store(overlaps_[t] + first, sum);
    }
  }
  worker_.spend(2 * length * length + 500);
}

// The weakest for its size first.
TermTree::Prices TermTree::price(const Inverse& node) {
  const Index count = std::ssize(node.free);
  direction_.resize(node.b.size());
  left_.assign(padded(count), 0);
  Prices prices(count);
  for (Index t = 0; t < count; ++t) {
    const Part& part = node.free[t];
    left_[t] = aim(node, part);
    const auto step = static_cast<double>(worker_.problem().size_of(1, part.width));
    prices[t] = {part, t, left_[t], left_[t] / step};
  }
  std::ranges::sort(prices, {}, &Price::share);
  find_overlaps(node);

  // Along w a term's coefficient and its diagonal entry are both its cost alone.
  for (Price& price : prices) {
    const double left = left_[price.place];
    const double multiplier = left > 0 ? left / price.alone : 0;
    price.share = left * multiplier;
    for (Index t = 0; t < count; t += kWidth) {
      const Vec overlap = simd::max(simd::load(overlaps_[price.place] + t), Vec{});
      simd::store(&left_[t], simd::load(&left_[t]) - multiplier * overlap);
    }
  }
  return prices;
}

// Of dropping enough terms to come within the cap on their number.
double TermTree::least_cost_of_cap(const Inverse& node, const Prices& prices) {
  const Index excess = std::ssize(node.fixed) + std::ssize(prices) - worker_.problem().max_terms;
  if (excess <= 0) return 0;
  const auto smallest = [&](double Price::* field) {
    left_.clear();
    for (const Price& price : prices) left_.push_back(price.*field);
    std::ranges::nth_element(left_, left_.begin() + excess - 1);
    return std::span(left_).first(excess);
  };
  const double strongest = smallest(&Price::alone).back();
  const auto shares = smallest(&Price::share);
  return std::max(strongest, std::reduce(shares.begin(), shares.end()));
}

Sizes TermTree::possible(const Inverse& node, Sizes sizes) const {
  const Problem& problem = worker_.problem();
  const Index least = least_size(problem, node);
  const Index most = least + most_added(problem, node.free, std::ssize(node.fixed));
  return {std::max(sizes.least, least), std::min(sizes.most, most)};
}

Sizes TermTree::open(const Inverse& node, const Prices& prices, Sizes sizes) {
  const Problem& problem = worker_.problem();
  sizes = possible(node, sizes);
  const Index most = node.size - sizes.least;
  if (sizes.empty()) return sizes;

  // A knapsack: for each size dropped, the least sum of shares, and the least that the strongest
  // term can cost alone. Sizes that the terms to come cannot make large enough are passed over.
  bounds_.assign(2 * (most + 1), kInfinity);
  double* sums = bounds_.data();
  double* strongest = sums + most + 1;
  sums[0] = strongest[0] = 0;
  Index reach = 0;
  Index needed = least_size(problem, node) - sizes.most;
  for (const Price& price : prices) {
    const Index step = problem.size_of(1, price.part.width);
    reach = std::min(most, reach + step);
    needed += step;
    for (Index q = reach; q >= std::max(step, needed); --q) {
      sums[q] = std::min(sums[q], sums[q - step] + price.share);
      strongest[q] = std::min(strongest[q], std::max(strongest[q - step], price.alone));
    }
  }
  const double of_cap = least_cost_of_cap(node, prices);
  const auto closed = [&](Index size) {
    const double cost = std::max({sums[node.size - size], strongest[node.size - size], of_cap});
    return cost == kInfinity || node.rss + cost > node.widened(worker_.limit(size));
  };
  while (!sizes.empty() && closed(sizes.most)) --sizes.most;
  while (!sizes.empty() && closed(sizes.least)) ++sizes.least;
  return sizes;
}

// Margins go first, since much is dropped with them, and then terms that no longer fit. Otherwise
// it is the strongest, with much weight given to width: a wide term that is fixed leaves little
// room, and one that is dropped a smaller matrix. The last few wide terms go before any plain one,
// so that the column tree can take over.
int TermTree::choose(const Inverse& node, const Prices& prices, Sizes sizes) const {
  const Problem& problem = worker_.problem();
  constexpr Index kFewWide = 6;
  constexpr Index kFewPlaces = 6;
  const auto is_wide = [](const Part& part) { return part.width > 1; };
  const bool wide_only = std::ranges::count_if(node.free, is_wide) <= kFewWide;
  const Index room = sizes.most - least_size(problem, node);
  const bool width_counts =
      !problem.count_terms && problem.max_terms - std::ssize(node.fixed) > kFewPlaces;
  int chosen = -1;
  std::tuple<bool, bool, bool, double> best{false, false, false, -1};
  for (const Price& price : prices) {
    const Part& part = price.part;
    const double alone = price.alone;
    const bool margin = is_entangled(problem, {part.term, 0, 1}, node.free);
    const auto width = static_cast<double>(part.width);
    const std::tuple merit{margin, problem.size_of(1, part.width) > room,
                           wide_only && is_wide(part),
                           width_counts && !margin ? alone * width * width : alone};
    if (chosen < 0 || merit > best) std::tie(chosen, best) = std::pair(part.term, merit);
  }
  return chosen;
}

void TermTree::drop(const Inverse& node, const Split& split, Sizes sizes) {
  const Index width = total_width(split.settled);
  const Index m = total_width(split.free);
  const Index size = node.size - worker_.problem().size_of(std::ssize(split.settled), width);
  sizes.most = std::min(sizes.most, size);
  if (sizes.empty()) return;

  // With LL' = C[dropped, dropped], A = inv(L) C[dropped, kept] and a = inv(L) b[dropped], the
  // child has C - A'A and b - A'a.
  const Parts dropped = runs_of(split.settled);
  const Parts kept = runs_of(split.free);
  const Index start = padded(width + 1);
  rows_.reshape(width, start + m);
  std::fill_n(rows_[0], width * rows_.stride(), 0.0);
  Index line = 0;
  for (const Part& run : dropped) {
    for (Index i = run.first; i < run.first + run.width; ++i, ++line) {
      gather(node.c[i], dropped, rows_[line]);
      rows_[line][width] = node.b[i];
      gather(node.c[i], kept, rows_[line] + start);
    }
  }
  whiten(stripe(rows_), width, start + m, 0);
  worker_.spend(width * width * (width + m) / 4);
  double rss = node.rss;
  for (Index i = 0; i < width; ++i) rss += rows_[i][width] * rows_[i][width];
  while (!sizes.empty() && rss > node.widened(worker_.limit(sizes.most))) --sizes.most;
  while (!sizes.empty() && rss > node.widened(worker_.limit(sizes.least))) ++sizes.least;
  if (sizes.empty()) return;

  Inverse child{node.fixed, split.free, size, rss, {}, Doubles(padded(m)), node.slop};
  if (!spare_.empty()) {
    child.c = std::move(spare_.back());
    spare_.pop_back();
  }
  child.c.reshape(m, m);
  Index first = 0;
  for (Part& part : child.free) part.first = std::exchange(first, first + part.width);
  line = 0;
  for (const Part& run : kept) {
    for (Index i = run.first; i < run.first + run.width; ++i, ++line) {
      simd::store(child.c[line + 1] - kWidth, Vec{});
      gather(node.c[i], kept, child.c[line]);
    }
  }
  gather(node.b.data(), kept, child.b.data());
  const auto a = stripe(rows_, 0, start);
  add_products({child.b.data(), 0}, -1, stripe(rows_, 0, width), a, {1, width, m});
  constexpr Index kLinesBetweenChecks = 128;
  for (Index i = 0; i < m; i += kLinesBetweenChecks) {
    const Index count = std::min(kLinesBetweenChecks, m - i);
    add_products(stripe(child.c, i), -1, stripe(rows_, 0, start + i), a, {count, width, m});
    worker_.spend(count * m * (width + 2));
  }
  explore(child, sizes);
  spare_.push_back(std::move(child.c));
}

// Says whether the branch is done with, being empty or one that another form suits.
bool TermTree::hand_over(const Inverse& node, Sizes sizes) {
  if (sizes.empty()) return true;
  const Problem& problem = worker_.problem();
  const Index room = sizes.most - least_size(problem, node);
  const Index places = std::min(room, problem.max_terms - std::ssize(node.fixed));
  const bool plain = all_plain(problem, node.free);
  if (!plain && places <= 1 && std::ssize(node.free) > 2) {
    last_->explore(node.fixed, node.free, sizes);
    return true;
  }
  if (plain) columns_.explore(node, sizes);
  return plain;
}

void TermTree::explore(const Remainder& remainder, Inverse inverse, Sizes sizes) {
  last_ = std::make_unique<LastTerm>(remainder, worker_);
  explore(inverse, sizes);
  last_.reset();
}

void TermTree::explore(Inverse& node, Sizes sizes) {
  const Problem& problem = worker_.problem();
  sizes = possible(node, sizes);
  if (hand_over(node, sizes)) return;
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
    if (hand_over(node, sizes)) return;
    const int term = choose(node, prices, sizes);
    const Split dropping = split_dropping(problem, node.free, term);
    Split fixing = split_fixing(problem, node.free, term);
    Terms fixed = node.fixed;
    for (const Part& part : fixing.settled) fixed.push_back(part.term);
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
