#include "core/subsets/columns/tree.hpp"

#include <array>

#include "core/subsets/columns/additions.hpp"
#include "core/subsets/enumeration.hpp"

namespace hatmatrix::subsets {
namespace {

using simd::store;

// Measured on bench/problems.py. Only speed depends on them, and not sharply.
constexpr double kDamping = 0.7;
constexpr Index kLeastToTighten = 8;
constexpr Index kLeastToWeigh = 6;  // columns kept; a smaller branch uses its parent's leverage
constexpr int kSteps = 2;

}  // namespace

// Finds the node's b and diagonal of C, and ranks its columns. Returns how many of them it can
// afford to drop; those rank first.
template <Index V>
Index ColumnTree::price(Index depth, Sizes drops) {
  const Form& above = nodes_[depth].inverse;
  Node& node = nodes_[depth + 1];
  const Index m = node.count;
  const double room = reach_[depth + drops.most] - node.inverse.rss;
  const double pivot_reciprocal = 1 / above.pivot_diagonal;
  Index affordable = 0;
  for (Index v = 0; v < vectors_for<V>(m); ++v) {
    const Index at = v * kWidth;
    const auto live = below(m, v);
    const Vec entry = live ? simd::load(above.pivot_row + at) : Vec{};
    const Vec a = entry * pivot_reciprocal;
    const Vec b = live ? simd::load(&above.vector[at]) - a * above.pivot_entry : Vec{};
    const Vec diagonal = simd::load(&above.diagonal[at]) - a * entry;
    const Vec reciprocal = live ? 1 / diagonal : Vec{};
    const Vec cost = live ? b * b * reciprocal : simd::broadcast(kInfinity);
    store(&node.inverse.vector[at], b);
    store(&node.inverse.diagonal[at], diagonal);
    store(&cost_[at], cost);
    const Vec strength = cost * simd::load(&nodes_[depth].leverage[at]);
    store(&left_[at], cost <= room ? strength : simd::broadcast(kInfinity));
    store(&weight_[at], b < 0 ? -reciprocal : reciprocal);
    affordable += std::popcount(at_most(cost, simd::broadcast(room)));
  }
  if (affordable < drops.least) return 0;

  rank_values<V>(left_.data(), m, keys_.data(), node.rank.data());
  for (int j = 0; j < m; ++j) node.order[node.rank[j]] = j;
  return affordable;
}

// Updates the rows of C below rank `top`, and on the way finds the greedy bound. Weakest first,
// column j gets the multiplier v_j = damping u_j / C_jj, signed as b_j, where u_j is what the
// multipliers before it leave of |b_j| if only those that hurt are dropped with it.
template <Index V>
void ColumnTree::update(Index depth, Index top) {
  const Node& parent = nodes_[depth];
  Node& node = nodes_[depth + 1];
  const Index vectors = vectors_for<V>(node.count);
  const double* pivot = parent.inverse.pivot_row;
  const double pivot_reciprocal = 1 / parent.inverse.pivot_diagonal;
  double* left = left_.data();
  Vectors<V> a(vectors);
  Vectors<V> sign(vectors);
  Vectors<V> rest(vectors);
  for (Index v = 0; v < vectors; ++v) {
    const Vec b = simd::load(&node.inverse.vector[v * kWidth]);
    a[v] = below(node.count, v) ? simd::load(pivot + v * kWidth) * pivot_reciprocal : Vec{};
    sign[v] = b < 0 ? simd::broadcast(-kDamping) : simd::broadcast(kDamping);
    rest[v] = simd::abs(b);
    store(left + v * kWidth, rest[v]);
  }
  for (Index k = 0; k < top; ++k) {
    const Index j = node.order[k];
    const double* from = parent.inverse.matrix[parent.rank[j]];
    double* to = node.inverse.matrix[k];
    const double weight = weight_[j];
    const Vec u = simd::max(simd::broadcast(left[j]), Vec{});
    const Vec factor = simd::broadcast(pivot[j]);
    for (Index v = 0; v < vectors; ++v) {
      const Vec row = simd::load(from + v * kWidth) - factor * a[v];
      store(to + v * kWidth, row);
      rest[v] -= u * simd::max(row * sign[v] * weight, Vec{});
      store(left + v * kWidth, rest[v]);
    }
    const double undamped = u[0] * u[0] * std::abs(weight);
    last_[k] = undamped;
    share_[k] = undamped * (kDamping * (2 - kDamping));
    alone_[k] = cost_[j];
    node.open[k] = {node.drops.least - 1, std::min(k, node.drops.most - 1)};
  }
}

// Fixes the columns from rank `top` up, and gives the node a G if it has many columns to drop.
template <Index V>
void ColumnTree::trim(Index depth, Index top) {
  const Node& parent = nodes_[depth];
  Node& node = nodes_[depth + 1];
  const bool wants_gram = node.drops.most >= 4 && 5 * node.drops.most >= 2 * top;
  node.has_gram = wants_gram && parent.has_gram;
  if (node.has_gram) inherit_gram<V>(node, parent);
  while (node.count > top) {
    const Index slot = node.pop();
    node.inverse.take_pivot(slot, node.count, 0);
    if (!node.has_gram) continue;
    node.gram.take_pivot(slot, node.count, 0);
    node.has_gram = fix_pivot<V>(node, 0);
  }
  if (wants_gram && !node.has_gram && may_build_) {
    node.has_gram = may_build_ = build_gram(node, scratch_, worker_);
  }
}

// A column that is nearly a mix of others costs little alone, but once it is dropped they cost far
// more, so it should be branched on early. Its leverage grows with the squared correlations of its
// coefficient, and most with those of the sign that raises the other's cost.
template <Index V>
void ColumnTree::weigh(Node& node) {
  constexpr double kAll = 0.6;
  constexpr double kRaising = 2.4;
  const Form& inverse = node.inverse;
  const Index vectors = vectors_for<V>(node.count);
  Vectors<V> sign(vectors);
  Vectors<V> sums(vectors);
  for (Index v = 0; v < vectors; ++v) {
    const Vec b = simd::load(&inverse.vector[v * kWidth]);
    sign[v] = b < 0 ? simd::broadcast(-1) : simd::broadcast(1);
    sums[v] = Vec{};
  }
  for (Index k = 0; k < node.count; ++k) {
    const Index j = node.order[k];
    const double weight = 1 / inverse.diagonal[j];
    const double tilt = std::copysign(kRaising / 2 * weight, inverse.vector[j]);
    for (Index v = 0; v < vectors; ++v) {
      const Vec entry = simd::load(inverse.matrix[k] + v * kWidth) * sign[v];
      sums[v] += entry * ((kAll + kRaising / 2) * weight * entry - tilt * simd::abs(entry));
    }
  }
  for (Index v = 0; v < vectors; ++v) {
    const Vec leverage = 1 - kAll + sums[v] / simd::load(&inverse.diagonal[v * kWidth]);
    // It must be finite, so that the columns that cannot be afforded rank last.
    const auto sound = (leverage > 0) & (leverage < 1e6);
    store(&node.leverage[v * kWidth], sound ? leverage : simd::broadcast(1));
  }
}

template <Index V>
void ColumnTree::visit_children(Index depth) {
  Node& node = nodes_[depth + 1];
  // The last child that needs the whole of G.
  Index last_with_pairs = node.last_child;
  while (last_with_pairs < node.count && (node.open[last_with_pairs].empty() ||
                                          last_with_pairs - node.open[last_with_pairs].least < 2)) {
    ++last_with_pairs;
  }
  while (node.count > node.last_child) {
    if (work_left_ <= 0) return set_aside(depth);
    const Index slot = node.pop();
    const Index k = node.count;
    Sizes drops = node.open[k];
    node.inverse.take_pivot(slot, k, 0);
    if (node.has_gram) {
      node.gram.take_pivot(slot, k, k < last_with_pairs ? node.last_child : 0);
      for (; !drops.empty() && k - drops.most <= kMostAdditions; --drops.most) {
        const Index additions = k - drops.most;
        const Index dropped = depth + 1 + drops.most;
        const double fall = node.gram.rss - limit(dropped);
        if (!(fall > 0) || (additions > 0 && may_add<V>(node, additions, fall, left_.data()))) {
          submit_additions(depth, additions, dropped);
        }
      }
    }
    if (!drops.empty()) {
      const Form& form = node.inverse;
      nodes_[depth + 2].inverse.rss =
          form.rss + form.pivot_entry * form.pivot_entry / form.pivot_diagonal;
      visit(depth + 1, drops);
    }
    if (node.has_gram && k > node.last_child) {
      node.has_gram = fix_pivot<V>(node, k <= last_with_pairs ? node.last_child : 0);
    }
  }
}

template <Index V>
void ColumnTree::branch(Index depth, Sizes drops) {
  const Node& parent = nodes_[depth];
  Node& node = nodes_[depth + 1];
  const Index m = node.count = parent.count;
  node.reserve(m);
  Index top = price<V>(depth, drops);
  if (top < drops.least) return;
  node.drops = drops;
  update<V>(depth, top);
  node.last_child = drops.least - 1;
  const double* limits = &limit(depth);
  if (!screen(node, top, {0, share_.data(), last_.data(), alone_.data()}, limits)) return;

  const Index length = vectors_for<V>(m) * kWidth;
  if (depth == 0) {
    constexpr Index kLeastToStart = 24;
    constexpr int kRootSteps = 10;
    has_perspective_ = top >= kLeastToStart && perspective_.start(node, top, worker_);
    if (has_perspective_ &&
        !perspective_.tighten<0>(node, top, kRootSteps, alone_.data(), limits)) {
      return;
    }
  } else if (has_perspective_ && m >= kLeastToTighten) {
    std::memcpy(node.cap.data(), parent.cap.data(), length * sizeof(double));
    std::memcpy(node.multipliers.data(), parent.multipliers.data(), length * sizeof(double));
    if (!perspective_.tighten<V>(node, top, kSteps, alone_.data(), limits)) return;
  }
  std::memcpy(node.leverage.data(), parent.leverage.data(), length * sizeof(double));
  std::memcpy(node.term.data(), parent.term.data(), length * sizeof(std::int32_t));
  while (node.open[top - 1].empty()) --top;
  trim<V>(depth, top);
  if (top - node.drops.least >= kLeastToWeigh) weigh<V>(node);
  visit_children<V>(depth);
}

void ColumnTree::visit(Index depth, Sizes drops) {
  const Index m = nodes_[depth].count;
  depth_ = depth;
  if (drops.least == 0) {
    if (nodes_[depth + 1].inverse.rss <= limit(depth)) worker_.submit(largest_model(depth));
    drops.least = 1;
  }
  const Index work = m * m + 200;
  worker_.spend(work);
  work_left_ -= work;
  if (worker_.version() != version_) read_limits();
  if (drops.empty()) return;
  constexpr Index kLongestCompiled = 12;
  static constexpr auto kByVectors = []<Index... V>(std::integer_sequence<Index, V...>) {
    return std::array{&ColumnTree::branch<V>...};
  }(std::make_integer_sequence<Index, kLongestCompiled + 1>());
  const Index vectors = ceil_div(m, kWidth);
  (this->*kByVectors[vectors < std::ssize(kByVectors) ? vectors : 0])(depth, drops);
}

// Submits those models of the present child, with this many of its free columns, that G lets pass.
void ColumnTree::submit_additions(Index depth, Index additions, Index dropped) {
  const Node& node = nodes_[depth + 1];
  const Form& gram = node.gram;
  const Terms fixed = fixed_terms(depth, depth + 1);
  const auto submit = [&](std::initializer_list<Index> slots) {
    Terms terms = fixed;
    for (const Index slot : slots) terms.push_back(node.term[slot]);
    worker_.submit(std::move(terms));
    if (worker_.version() != version_) read_limits();
  };
  if (additions == 0) return submit({});
  for (Index j = 0; j < node.count; ++j) {
    const Candidate first{gram.diagonal[j], gram.vector[j]};
    if (additions == 1 && may_reach(gram.rss - limit(dropped), first)) submit({j});
    for (Index k = 0; additions == 2 && k < j; ++k) {
      const Candidate second{gram.diagonal[k], gram.vector[k]};
      if (may_reach(gram.rss - limit(dropped), first, second, gram.matrix[node.rank[j]][k])) {
        submit({j, k});
      }
    }
  }
}

void ColumnTree::read_limits() {
  // Finite, so that an infinite bound always exceeds it.
  constexpr double kNoLimit = 1e100;
  version_ = worker_.version();
  double reach = -1;
  for (Index dropped = 0; dropped <= std::ssize(root_->free); ++dropped) {
    const Index size = root_->size - dropped;
    const bool wanted = size <= worker_.pass().board.max_size();
    limits_[size - root_->size + std::ssize(root_->free)] =
        wanted ? root_->widened(std::min(worker_.limit(size), kNoLimit)) : -1;
    reach_[dropped] = reach = std::max(reach, limit(dropped));
  }
}

Terms ColumnTree::largest_model(Index depth) const {
  Terms terms = terms_of(root_->free);
  for (Index above = 1; above <= depth; ++above) std::erase(terms, nodes_[above].dropped_term);
  terms.insert(terms.end(), root_->fixed.begin(), root_->fixed.end());
  return terms;
}

// What is neither among the first `dropped` drops nor still free in the node at `depth`.
Terms ColumnTree::fixed_terms(Index depth, Index dropped) const {
  const Node& node = nodes_[depth + 1];
  Terms terms = largest_model(dropped);
  for (Index slot = 0; slot < node.count; ++slot) std::erase(terms, node.term[slot]);
  return terms;
}

Branch ColumnTree::later_children(Index depth) const {
  const Node& node = nodes_[depth + 1];
  const Index size = root_->size - depth;
  return {fixed_terms(depth, depth),
          Terms(node.term.begin(), node.term.begin() + node.count),
          {size - std::min(node.drops.most, node.count), size - node.drops.least}};
}

void ColumnTree::set_aside(Index depth) {
  const Node& node = nodes_[depth + 1];
  const Index m = node.count;
  Branch branch = later_children(depth);
  Inverse inverse{
      std::move(branch.fixed), {},         root_->size - depth, node.inverse.rss, Lines(m, m),
      Doubles(padded(m)),      root_->slop};
  for (Index j = 0; j < m; ++j) {
    inverse.free.push_back({node.term[j], j, 1});
    inverse.b[j] = node.inverse.vector[j];
    std::copy_n(node.inverse.matrix[node.rank[j]], m, inverse.c[j]);
  }
  set_aside_.push_back({std::move(inverse), branch.sizes});
}

// Gives up the later children of the highest node that has any.
std::optional<Branch> ColumnTree::split() {
  for (Index depth = 0; depth < depth_; ++depth) {
    Node& node = nodes_[depth + 1];
    if (node.count <= node.last_child) continue;
    node.last_child = node.count;
    Branch branch = later_children(depth);
    branch.hard = worker_.in_hand.hard || worker_.pass().handing_back();
    return branch;
  }
  return std::nullopt;
}

std::vector<Bough> ColumnTree::explore(const Inverse& root, Sizes sizes, Index work) {
  work_left_ = work;
  root_ = &root;
  const Index m = std::ssize(root.free);
  const Sizes drops{std::max<Index>(root.size - sizes.most, 0),
                    std::min(root.size - sizes.least, m)};
  if (drops.empty()) return {};
  if (std::ssize(nodes_) < m + 2) {
    nodes_.resize(m + 2);
    const Index length = padded(m) + 5 * kWidth;
    for (Doubles* values :
         {&limits_, &reach_, &cost_, &weight_, &left_, &share_, &last_, &alone_, &zeros_}) {
      values->resize(length);
    }
    keys_.resize(length);
    perspective_.reserve(m);
  }
  read_limits();
  may_build_ = true;

  // The root is the child of a node whose pivot changes nothing.
  Node& source = nodes_[0];
  source.reserve(m);
  source.count = m;
  source.inverse.pivot_row = zeros_.data();
  for (int i = 0; i < m; ++i) {
    const double* row = root.c[root.free[i].first];
    source.term[i] = root.free[i].term;
    source.rank[i] = source.order[i] = i;
    source.inverse.vector[i] = root.b[root.free[i].first];
    source.inverse.diagonal[i] = row[root.free[i].first];
    for (Index j = 0; j < m; ++j) source.inverse.matrix[i][j] = row[root.free[j].first];
  }
  weigh<0>(source);
  nodes_[1].inverse.rss = root.rss;
  const Worker::Donor donor(worker_, [this] { return split(); });
  visit(0, drops);
  return std::exchange(set_aside_, {});
}

}  // namespace hatmatrix::subsets
