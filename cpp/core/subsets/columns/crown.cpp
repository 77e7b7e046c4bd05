#include "core/subsets/columns/crown.hpp"

namespace hatmatrix::subsets {
namespace {

// Only speed depends on these. In a problem with fewer plain terms the column tree is as quick.
constexpr Index kLeastColumns = 65;
constexpr Index kMostColumns = 256;      // time and memory grow as their cube
constexpr Index kTrialWork = 6'000'000;  // a few milliseconds of the column tree
// The column tree's work follows the number of models, and ours the gap in units of the price. So
// it takes a branch whose models number under this many bits, and so many more for each price.
constexpr double kLeastBits = 16;
constexpr double kBitsPerPrice = 5;
constexpr double kMostSag = 0.3;  // as a share of the gap

}  // namespace

Crown::Crown(Worker& worker)
    : worker_(worker),
      relaxation_(worker),
      columns_(worker),
      has_many_columns_(std::ranges::count(worker.problem().terms, 1, &Term::width) >=
                        kLeastColumns) {}

// Fills the column's place from the last one.
void Crown::Bough::remove(Index j) {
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

void Crown::Bough::fix(Index j) {
  inverse.fixed.push_back(inverse.free[j].term);
  remove(j);
}

void Crown::Bough::drop(Index j) {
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
void Crown::fix_dear_columns(Bough& node) const {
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
double Crown::Bough::bits() const {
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
Index Crown::choose(const Bough& node) const {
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

void Crown::visit_both(Bough first, Bough second) {
  bool given = false;
  {
    const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
      if (std::exchange(given, true)) return std::nullopt;
      return Branch{second.inverse.fixed, terms_of(second.inverse.free), second.sizes};
    });
    visit(std::move(first));
  }
  if (!given) visit(std::move(second));
}

void Crown::visit(Bough node) {
  Sizes& sizes = node.sizes;
  fix_dear_columns(node);
  if (sizes.empty()) return;
  if (node.bits() < kLeastBits) return columns_.explore(node.inverse, sizes);
  sizes = relaxation_.tighten(node.inverse, sizes, node.multipliers);
  if (sizes.empty()) return;

  const double gap = node.multipliers.gap;
  if (sizes.least < sizes.most && (gap == kInfinity || relaxation_.sag(sizes) > kMostSag * gap)) {
    Bough larger = node;
    sizes.most = (sizes.least + sizes.most) / 2;
    larger.sizes.least = sizes.most + 1;
    return visit_both(std::move(node), std::move(larger));
  }
  if (!(node.bits() >= kLeastBits + kBitsPerPrice * gap / node.multipliers.price())) {
    return columns_.explore(node.inverse, sizes);
  }
  const Index j = choose(node);
  Bough without = node;
  without.drop(j);
  node.fix(j);
  visit_both(std::move(node), std::move(without));
}

void Crown::explore(const Inverse& root, Sizes sizes) {
  const Index m = std::ssize(root.free);
  if (!has_many_columns_ || m > kMostColumns) return columns_.explore(root, sizes);
  if (columns_.try_to_explore(root, sizes, kTrialWork)) return;
  Bough node{
      {root.fixed, root.free, root.size, root.rss, Lines(m, m), Doubles(padded(m)), root.slop},
      sizes,
      {Doubles(padded(m))}};
  for (Index i = 0; i < m; ++i) {
    const Index from = std::exchange(node.inverse.free[i].first, i);
    node.inverse.b[i] = root.b[from];
    for (Index j = 0; j < m; ++j) node.inverse.c[i][j] = root.c[from][root.free[j].first];
  }
  visit(std::move(node));
}

}  // namespace hatmatrix::subsets
