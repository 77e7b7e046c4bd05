#include "core/subsets/columns/crown.hpp"

namespace hatmatrix::subsets {
namespace {

// Only speed depends on these.
constexpr Index kMostColumns = 256;       // time and memory grow as their cube
constexpr Index kFirstWork = 20'000'000;  // about 20 ms of the column tree
// The column tree's work follows the number of models, and ours the gap in units of the price. So
// it takes a branch whose models number under this many bits, and so many more for each price.
constexpr double kLeastBits = 16;
constexpr double kBitsPerPrice = 5;
constexpr double kMostSag = 0.3;  // as a share of the gap

// The point that came with a branch, by the columns of its inverse. It is only a start: the
// relaxation checks it as it does a parent's.
Multipliers inherited(const Branch& branch, const Inverse& inverse) {
  Multipliers point{Doubles(inverse.b.size())};
  if (branch.multipliers.size() != branch.free.size() + 1) return point;
  for (Index j = 0; j < std::ssize(inverse.free); ++j) {
    const auto place = std::ranges::find(branch.free, inverse.free[j].term);
    if (place != branch.free.end()) point.a[j] = branch.multipliers[place - branch.free.begin()];
  }
  point.s = branch.multipliers.back();
  return point;
}

}  // namespace

// Fills the column's place from the last one.
void Crown::Fork::remove(Index j) {
  const Index last = std::ssize(inverse.free) - 1;
  const auto fill = [&](double* values) {
    values[j] = values[last];
    values[last] = 0;
  };
  inverse.free[j].term = inverse.free[last].term;
  inverse.free.pop_back();
  if (j < last) std::copy_n(inverse.c[last], last + 1, inverse.c[j]);
  for (Index i = 0; i < last; ++i) fill(inverse.c[i]);
  fill(inverse.b.data());
  fill(multipliers.a.data());
}

void Crown::Fork::fix(Index j) {
  inverse.fixed.push_back(inverse.free[j].term);
  remove(j);
}

void Crown::Fork::drop(Index j) {
  const Index m = std::ssize(inverse.free);
  const double* pivot = inverse.c[j];
  const double amount = inverse.b[j] / pivot[j];
  inverse.rss += amount * inverse.b[j];
  --inverse.size;
  add_multiple(inverse.b.data(), -amount, pivot, m);
  for (Index i = 0; i < m; ++i) {
    if (i != j) add_multiple(inverse.c[i], -pivot[i] / pivot[j], pivot, m);
  }
  remove(j);
}

// Fixes the columns that no open size can afford to drop, and closes the sizes that cannot be.
void Crown::fix_dear_columns(Fork& node) const {
  const Inverse& inverse = node.inverse;
  Sizes& sizes = node.sizes;
  sizes.most = std::min(sizes.most, inverse.size);
  const auto room = [&](Index size) { return inverse.room(worker_, size); };
  double most = -1;
  for (Index size = sizes.least; size <= sizes.most; ++size) most = std::max(most, room(size));
  for (Index j = std::ssize(inverse.free) - 1; j >= 0; --j) {
    if (inverse.b[j] * inverse.b[j] > most * inverse.c[j][j]) node.fix(j);
  }
  sizes.least = std::max(sizes.least, inverse.size - std::ssize(inverse.free));
  while (!sizes.empty() && room(sizes.most) < 0) --sizes.most;
  while (!sizes.empty() && room(sizes.least) < 0) ++sizes.least;
}

// The binary logarithm of the number of models of the commonest open size.
double Crown::Fork::bits() const {
  const Index m = std::ssize(inverse.free);
  const Index drops = std::clamp(m / 2, inverse.size - sizes.most, inverse.size - sizes.least);
  double models = 1;
  for (Index i = 0; i < std::min(drops, m - drops); ++i) {
    models *= static_cast<double>(m - i) / static_cast<double>(i + 1);
  }
  return std::log2(models);
}

// A column that the relaxation mostly keeps, so that dropping it is dear. A large coefficient also
// marks one that is collinear with others, and spoils their bounds while it is free.
Index Crown::choose(const Fork& node) const {
  Index best = 0;
  double most = 0;
  for (Index j = 0; j < std::ssize(node.inverse.free); ++j) {
    const double share = relaxation_.share(j);
    const double merit = share * share * share * node.inverse.b[j] * node.inverse.b[j];
    if (merit > most) {
      most = merit;
      best = j;
    }
  }
  return best;
}

// In order, while idle threads take from the end.
void Crown::visit_each(std::vector<Fork> nodes) {
  std::size_t begun = 0;
  const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
    if (begun == nodes.size()) return std::nullopt;
    const Fork& last = nodes.back();
    Branch branch{last.inverse.fixed, terms_of(last.inverse.free), last.sizes, true};
    const Doubles& a = last.multipliers.a;
    branch.multipliers.assign(a.begin(), a.begin() + std::ssize(branch.free));
    branch.multipliers.push_back(last.multipliers.s);
    nodes.pop_back();
    return branch;
  });
  while (begun < nodes.size()) visit(std::move(nodes[begun++]));
}

void Crown::visit(Fork node) {
  Sizes& sizes = node.sizes;
  fix_dear_columns(node);
  if (sizes.empty()) return;
  const bool large = node.bits() >= kLeastBits;
  if (large) sizes = relaxation_.tighten(node.inverse, sizes, node.multipliers);
  if (sizes.empty()) return;

  const double gap = node.multipliers.gap;
  const bool bent = large && sizes.least < sizes.most &&
                    (gap == kInfinity || relaxation_.sag(sizes) > kMostSag * gap);
  const bool repays =
      large && node.bits() >= kLeastBits + kBitsPerPrice * gap / node.multipliers.price();
  if (!bent && !repays) {
    columns_.explore(node.inverse, sizes);
    return;
  }
  std::vector<Fork> halves(1, node);
  if (bent) {
    halves[0].sizes.most = (sizes.least + sizes.most) / 2;
    sizes.least = halves[0].sizes.most + 1;
  } else {
    const Index j = choose(node);
    halves[0].fix(j);
    node.drop(j);
  }
  halves.push_back(std::move(node));
  visit_each(std::move(halves));
}

void Crown::explore(const Inverse& root, Sizes sizes) {
  if (std::ssize(root.free) > kMostColumns) {
    columns_.explore(root, sizes);
    return;
  }
  // Another turn of the column tree would cost as much again, and cut the branch up badly.
  if (worker_.in_hand.hard) return visit({{root, sizes}, inherited(worker_.in_hand, root)});
  std::vector<Fork> nodes;
  for (Bough& bough : columns_.explore(root, sizes, kFirstWork)) {
    Doubles a(bough.inverse.b.size());
    nodes.push_back({std::move(bough), {std::move(a)}});
  }
  visit_each(std::move(nodes));
}

}  // namespace hatmatrix::subsets
