#include "core/subsets/likelihood/tree.hpp"

#include "core/subsets/likelihood/start.hpp"

namespace hatmatrix::subsets::likelihood {
namespace {

constexpr Index kManyTerms = 48;

Terms joined(Terms first, std::span<const int> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool has(const Terms& ascending, int term) { return std::ranges::binary_search(ascending, term); }

}  // namespace

Tree::Node& Tree::node_at(Index depth) {
  if (depth == std::ssize(nodes_)) nodes_.emplace_back();
  return nodes_[depth];
}

Index Tree::most_size(const Node& node) const {
  Index total = 0;
  Index widest = 0;
  for (const int t : node.free) {
    total += size_of(t);
    widest = std::max(widest, size_of(t));
  }
  const Index places = problem_.max_terms - std::ssize(node.fixed);
  return places < 0 ? -1 : node.size + std::min(total, std::min(places, total) * widest);
}

double Tree::highest_limit(Sizes sizes) const {
  double limit = -1;
  for (Index s = sizes.least; s <= sizes.most; ++s) limit = std::max(limit, worker_.limit(s));
  return limit;
}

// About what a unit of size is worth in deviance.
double Tree::price(Sizes sizes) const {
  const Index least = std::max<Index>(std::min(sizes.least, sizes.most - 1), 0);
  const double fall = worker_.limit(least) - worker_.limit(sizes.most);
  return fall > 0 ? fall / static_cast<double>(sizes.most - least) : kInfinity;
}

// About what one row adds to the deviance of this fit.
double Tree::unit_at(const Anchor& anchor) const {
  const Sample& sample = setting_.sample;
  return sample.unit() * std::min((anchor.deviance - sample.within) / sample.scale, 1.0);
}

void Tree::explore(const Branch& branch) {
  Node& node = node_at(0);
  node.fixed = branch.fixed;
  node.free = branch.free;
  node.size = judge_.size_of(node.fixed);
  node.sizes = branch.sizes;
  node.floor = 0;
  const bool fits = std::ssize(branch.multipliers) == problem_.columns + 1;
  refit(0, fits ? branch.multipliers : Coefficients{}, nullptr);
}

// The first free term with a column that is not among these, or -1.
int Tree::first_dependent(const Node& node, const std::vector<Index>& columns) const {
  if (!setting_.has_dependence) return -1;
  for (const int t : node.free) {
    const Term& term = problem_.terms[t];
    const auto is_own = [&](Index j) { return j >= term.first && j < term.first + term.width; };
    if (std::ranges::count_if(columns, is_own) < term.width) return t;
  }
  return -1;
}

// Fits the node's largest model, and searches the node from there.
void Tree::refit(Index depth, const Coefficients& guess, const Doubles* reach) {
  // A long search may lack the best model, and by now its neighbours cost little in comparison.
  const Index terms = std::ssize(problem_.terms);
  if (++setting_.refits == terms * terms && worker_.pass().board.has_criterion()) {
    fit_neighbours(setting_, worker_);
  }
  Node& node = nodes_[depth];
  node.sizes = {std::max(node.sizes.least, node.size), std::min(node.sizes.most, most_size(node))};
  node.sizes = worker_.open(node.sizes, node.floor);
  if (node.sizes.empty()) return;
  if (node.free.empty() || node.sizes.most == node.size) return judge_.submit(node.fixed, guess);

  if (is_last_place(node)) {
    if (!setting_.has_dependence) return fill_last_place(node, guess);
    return settle(depth, node.free.front(), {});
  }
  const std::vector<Index> columns = judge_.columns_of(joined(node.fixed, node.free));
  int blamed = first_dependent(node, columns);
  if (blamed >= 0 && std::ssize(columns) + 1 >= setting_.sample.distinct) {
    return settle(depth, blamed, {});  // the fit would be perfect
  }
  Fit& fit = judge_.fit;
  fit.start(columns, guess);
  fit.approach(highest_limit(node.sizes), reach);
  node.floor = std::max(node.floor, fit.floor);
  node.sizes = worker_.open(node.sizes, node.floor);
  if (node.sizes.empty()) return;
  for (const int t : node.free) {
    if (blamed >= 0 || fit.last_weak < 0) break;
    const Index column = fit.columns[fit.last_weak] - problem_.terms[t].first;
    if (column >= 0 && column < problem_.terms[t].width) blamed = t;
  }
  if (blamed >= 0) return settle(depth, blamed, fit.coefficients());

  if (anchors_in_use_ == std::ssize(anchors_)) anchors_.emplace_back();
  node.anchor = &anchors_[anchors_in_use_++];
  node.anchor->set(fit, problem_, node.free, node.parabola);
  node.anchor->set_tally(node.parabola, setting_.sample, price(node.sizes),
                         node.sizes.most - node.size, node.tally);
  worker_.spend(2 * node.anchor->rows() * std::ssize(columns) * std::ssize(node.free));
  visit(depth);
  --anchors_in_use_;
}

// With room for one of many terms, trying each costs less than a fit of them all.
bool Tree::is_last_place(const Node& node) {
  return node.sizes.most == node.size + 1 && std::ssize(node.free) >= kManyTerms;
}

// Bounds each addition from a fit of the fixed terms, and fits those that are left.
void Tree::fill_last_place(const Node& node, const Coefficients& guess) {
  Fit& fit = judge_.fit;
  fit.start(judge_.columns_of(node.fixed), guess);
  fit.converge(kInfinity);
  const Coefficients centre = fit.coefficients();
  const bool is_beaten = node.sizes.least > node.size || fit.floor > worker_.limit(node.size);
  const auto is_fixed = [&](int margin) { return std::ranges::count(node.fixed, margin) > 0; };
  std::vector<std::pair<double, int>> floors;
  for (const int t : node.free) {
    const Term& term = problem_.terms[t];
    if (size_of(t) > 1 || !std::ranges::all_of(term.needs, is_fixed)) continue;
    floors.emplace_back(term.width == 1 ? fit.floor_with(term.first) : 0, t);
  }
  if (!is_beaten) judge_.submit(node.fixed, centre);
  for (const auto& [floor, t] : floors) {
    if (floor > worker_.limit(node.size + 1)) continue;
    judge_.submit(joined(node.fixed, std::span(&t, 1)), centre);
  }
}

// Branches on a term without an anchor, as when it leaves the information with no inverse.
void Tree::settle(Index depth, int term, const Coefficients& guess) {
  const Node& node = nodes_[depth];
  const Term& settled = problem_.terms[term];
  Branch with{node.fixed, {}, node.sizes, false, guess};
  Branch without = with;
  for (const int t : node.free) {
    if (t != term && !has(settled.needed_by, t)) without.free.push_back(t);
    if (t != term) (has(settled.needs, t) ? with.fixed : with.free).push_back(t);
  }
  const Index rank = std::ssize(judge_.columns_of(with.fixed));
  with.fixed.push_back(term);
  const bool is_idle =
      settled.needed_by.empty() && std::ssize(judge_.columns_of(with.fixed)) == rank;
  const auto search = [&](const Branch& branch, Index at) {
    Node& child = node_at(at);
    child.floor = node.floor;
    child.fixed = branch.fixed;
    child.free = branch.free;
    child.size = judge_.size_of(child.fixed);
    child.sizes = branch.sizes;
    refit(at, guess, nullptr);
  };
  bool given = false;
  if (!is_idle) {
    const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
      if (std::exchange(given, true)) return std::nullopt;
      return without;
    });
    search(with, depth + 1);
  }
  if (!given) search(without, depth);
}

// A term that is nearly a mix of others costs little alone, but makes them dear once it is dropped.
// As in the column tree of least squares, it is branched on early.
double Tree::leverage(const Parabola& parabola, Index slot) const {
  constexpr double kRaising = 3;
  constexpr double kLowering = 0.6;
  const double* line = parabola.c[slot];
  Vec all{};
  Vec raising{};
  for (Index k = 0; k < std::ssize(reciprocals_); k += kWidth) {
    const Vec entry = simd::load(line + k);
    const Vec part = entry * entry * simd::load(&reciprocals_[k]);
    all += part;
    raising += entry * parabola.b[slot] * simd::load(&parabola.b[k]) < 0 ? part : Vec{};
  }
  const double sum =
      simd::sum(kLowering * all + (kRaising - kLowering) * raising) / line[slot] - kLowering;
  return sum > 0 && sum < 1e6 ? (1 + sum) * std::sqrt(std::sqrt(1 + sum)) : 1;
}

// Strongest first, but no term before one that it needs.
void Tree::rank(Node& node) {
  const Parabola& parabola = node.parabola;
  const double unit = unit_at(*node.anchor);
  node.costs.resize(problem_.terms.size());
  keys_.resize(problem_.terms.size());
  reciprocals_.assign(parabola.b.size(), 0);
  for (const int t : node.free) {
    const Index slot = node.anchor->slots(t)[0];
    reciprocals_[slot] = 1 / parabola.c[slot][slot];
  }
  for (const int t : node.free) {
    const std::span<const Index> slots = node.anchor->slots(t);
    double cost = parabola.b[slots[0]] * parabola.b[slots[0]] / parabola.c[slots[0]][slots[0]];
    if (slots.size() > 1) {
      alone_.drop(parabola, slots, {});
      cost = alone_.deviance - parabola.deviance;
    }
    node.costs[t] = cost > 0 ? cost : 0;
    // The unit lets leverage order the terms that cost next to nothing.
    keys_[t] =
        (node.costs[t] + unit) * static_cast<double>(slots.size()) * leverage(parabola, slots[0]);
  }
  for (const int t : node.free) {
    for (const int margin : problem_.terms[t].needs)
      keys_[margin] = std::max(keys_[margin], keys_[t]);
  }
  std::ranges::sort(node.free, std::greater(), [&](int t) {
    return std::tuple(keys_[t], problem_.terms[t].needed_by.size(), -t);
  });
}

// Bounds the tally by a sum over the dropped terms. A clash is charged to the stronger of its pair.
// A negative one is counted only between terms that will probably both go.
void Tree::share_out(Node& node) {
  const Index count = std::ssize(node.free);
  const Anchor& anchor = *node.anchor;
  const double worth = price(node.sizes);
  node.base = node.tally.base;
  node.shares.assign(count, 0);
  Index first_weak = count;
  for (; first_weak > 0; --first_weak) {
    const int t = node.free[first_weak - 1];
    if (node.costs[t] > worth * static_cast<double>(size_of(t))) break;
  }
  // No more of them than must go.
  first_weak = std::max(first_weak, std::min(count, node.sizes.least - node.size));
  kept_.clear();
  for (const int t : node.free) kept_.push_back(anchor.place(t));
  for (Index k = 0; k < count && node.base > -kInfinity; ++k) {
    const double* clashes = anchor.clashes[kept_[k]];
    double share = node.tally.gains[kept_[k]];
    if (k < first_weak) {
      for (Index j = k + 1; j < count; ++j) share -= std::max(clashes[kept_[j]], 0.0);
    } else {
      double helps = 0;
      for (Index j = k + 1; j < count; ++j) {
        const double clash = clashes[kept_[j]];
        share -= clash;
        node.shares[j] -= std::min(clash, 0.0);
        helps += std::min(clash, 0.0);
      }
      node.base += helps;
    }
    node.shares[k] += share;
  }

  const Index length = node.sizes.most - node.size + 1;
  node.least.reshape(count + 1, length);
  std::fill_n(node.least[count], length, kInfinity);
  node.least[count][0] = 0;
  for (Index k = count - 1; k > 0; --k) {
    const double* after = node.least[k + 1];
    double* least = node.least[k];
    const Index size = size_of(node.free[k]);
    const double share = node.shares[k];
    for (Index s = 0; s < std::min(size, length); ++s) least[s] = after[s] + share;
    for (Index s = size; s < length; ++s) least[s] = std::min(after[s] + share, after[s - size]);
  }
}

// Those at which child k may hold a model that is wanted.
Sizes Tree::open_sizes(const Node& node, Index k) const {
  const Index size = node.sizes_before[k];
  const auto is_closed = [&](Index s) {
    const double least = node.least[k + 1][s - size];
    return least == kInfinity ||
           std::max(node.floor, node.base + node.shares[k] + least) > worker_.limit(s);
  };
  Sizes sizes{std::max(node.sizes.least, size), node.sizes.most};
  while (!sizes.empty() && is_closed(sizes.most)) --sizes.most;
  while (!sizes.empty() && is_closed(sizes.least)) ++sizes.least;
  return sizes;
}

void Tree::visit(Index depth) {
  Node& node = nodes_[depth];
  const Index count = std::ssize(node.free);
  rank(node);
  node.sizes_before.assign(1, node.size);
  for (const int t : node.free) node.sizes_before.push_back(node.sizes_before.back() + size_of(t));
  const Index whole = node.sizes_before.back();
  if (node.sizes.most >= whole) {
    if (node.floor <= worker_.limit(whole)) {
      judge_.submit(joined(node.fixed, node.free), node.anchor->guess(node.parabola));
    }
    node.sizes.most = whole - 1;
  }
  if (node.sizes.empty()) return;
  share_out(node);
  worker_.spend(10 * count * count);

  // The last children come first, since they hold the best models. Others may take the first.
  Index first = 0;
  Index k = std::min(count, problem_.max_terms - std::ssize(node.fixed) + 1);
  const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
    while (first < k) {
      if (std::optional<Branch> branch = detach(node, first++)) return branch;
    }
    return std::nullopt;
  });
  while (--k >= first) {
    const Sizes sizes = open_sizes(node, k);
    if (!sizes.empty()) try_child(depth, k, sizes);
  }
}

// Child k for another thread, unless it is closed. This interrupts a child, whose scratch it
// spares.
std::optional<Branch> Tree::detach(const Node& node, Index k) const {
  Branch branch{
      joined(node.fixed, std::span(node.free).first(k)), {}, open_sizes(node, k), false, {}};
  if (branch.sizes.empty()) return std::nullopt;
  Terms gone;
  split(node, k, branch.sizes, gone, branch.free);
  std::vector<Index> dropped;
  node.anchor->list_slots(gone, dropped);
  Parabola parabola;
  parabola.drop(node.parabola, dropped, {});
  branch.sizes = worker_.open(branch.sizes, node.anchor->certify(parabola).floor);
  if (branch.sizes.empty()) return std::nullopt;
  branch.multipliers = node.anchor->guess(parabola);
  return branch;
}

// Parts the terms from rank k on into those that child k cannot keep and those that it can. At any
// price for size, each term costs the lesser of its share and its price, and more if it is kept.
void Tree::split(const Node& node, Index k, Sizes sizes, Terms& gone, Terms& free) const {
  const Index size = node.sizes_before[k];
  const Index count = std::ssize(node.free);
  const double worth = std::min(price(sizes), setting_.sample.first_deviance);
  const auto loss = [&](Index j) {
    return worth * static_cast<double>(size_of(node.free[j])) - node.shares[j];
  };
  double slack = -kInfinity;
  for (Index s = sizes.least; s <= sizes.most; ++s) {
    slack = std::max(slack, worker_.limit(s) + worth * static_cast<double>(s - size));
  }
  slack = slack * (1 + kTie) - node.base;
  for (Index j = k; j < count; ++j) slack -= node.shares[j] + (j > k ? std::min(loss(j), 0.0) : 0);
  gone.assign(1, node.free[k]);
  free.clear();
  const auto is_gone = [&](int margin) { return std::ranges::count(gone, margin) > 0; };
  for (Index j = k + 1; j < count; ++j) {
    const int t = node.free[j];
    const bool goes = loss(j) > std::max(slack, 0.0) || size + size_of(t) > sizes.most ||
                      std::ranges::any_of(problem_.terms[t].needs, is_gone);
    (goes ? gone : free).push_back(t);
  }
}

// Whether a fit of the child will repay its cost. Only speed depends on this.
bool Tree::needs_anchor(const Node& node, const Node& child, double strain) const {
  constexpr double kFarStrain = 5;
  constexpr double kShortfall = 15;  // these two are in units of a row's deviance
  constexpr double kDrift = 3;
  if (child.sizes.most == child.size || strain > kFarStrain) return true;
  if (is_last_place(child) && !setting_.has_dependence) return true;
  const Sample& sample = setting_.sample;
  const Anchor& anchor = *node.anchor;
  const Index open = child.sizes.most - child.sizes.least + 1;
  // Near separation the parabola is blind to most rows, and serves for one small step at best.
  if (anchor.rows() < sample.rows && (open > 2 || !node.parabola.dropped.empty())) return true;
  const double unit = unit_at(anchor);
  const double expected = child.parabola.deviance;
  if (expected > worker_.limit(child.sizes.most) && expected - child.floor > kShortfall * unit) {
    return true;
  }
  if (!(expected < highest_limit(child.sizes))) return false;
  const double drift = expected - anchor.deviance;
  if (open > 3) return drift > kDrift * unit;
  // Under a cap on the size few sizes are open, and yet the models can be very many. The more terms
  // there are, the more a fit costs.
  const double many = static_cast<double>(child.free.size()) / kManyTerms;
  return many >= 1 && child.sizes.most > child.size + 1 && drift > kDrift * unit * many * many;
}

void Tree::try_child(Index depth, Index k, Sizes sizes) {
  const Node& node = nodes_[depth];
  const Index size = node.sizes_before[k];
  Node& child = node_at(depth + 1);
  Anchor& anchor = *node.anchor;
  split(node, k, sizes, gone_, child.free);
  anchor.list_slots(gone_, dropped_);
  // A small model far from its anchor is fitted sooner than the parabola is taken there.
  const Index sweeps = std::ssize(dropped_) * std::ssize(dropped_) * std::ssize(node.parabola.b);
  if (sizes.most == size && sweeps > setting_.sample.rows * (size * size + 40)) {
    return judge_.submit(joined(node.fixed, std::span(node.free).first(k)),
                         judge_.fit.coefficients());
  }
  child.parabola.drop(node.parabola, dropped_, {});
  // A certificate seldom exceeds the parabola, so one that would close no size is not sought.
  constexpr double kHopeless = 6;
  const bool is_hopeless =
      anchor.rows() == setting_.sample.rows &&
      child.parabola.deviance + kHopeless * setting_.sample.unit() < worker_.limit(sizes.most);
  const auto [floor, strain] =
      is_hopeless ? Anchor::Certificate{0, 0} : anchor.certify(child.parabola);
  worker_.spend(anchor.rows() * (20 + std::ssize(child.parabola.dropped)));
  child.floor = std::max(node.floor, floor);
  sizes = worker_.open(sizes, child.floor);
  if (sizes.empty()) return;
  child.fixed = node.fixed;
  child.fixed.insert(child.fixed.end(), node.free.begin(), node.free.begin() + k);
  child.size = size;
  child.sizes = {sizes.least, std::min(sizes.most, most_size(child))};
  if (child.sizes.empty()) return;

  if (needs_anchor(node, child, strain)) {
    return refit(depth + 1, anchor.guess(child.parabola), &anchor.reach);
  }
  child.anchor = &anchor;
  anchor.list_slots(child.free, kept_);
  child.parabola.drop(node.parabola, dropped_, kept_);
  child.tally = node.tally;
  for (const int t : gone_) {
    if (node.tally.base == -kInfinity) break;
    Doubles& gains = child.tally.gains;
    child.tally.base += gains[anchor.place(t)];
    add_multiple(gains.data(), -1, anchor.clashes[anchor.place(t)], std::ssize(gains));
  }
  visit(depth + 1);
}

}  // namespace hatmatrix::subsets::likelihood
