#include "core/subsets/column_tree.hpp"

#include <numeric>

namespace hatmatrix::subsets {

void ColumnTree::explore(const Inverse& root, Sizes sizes) {
  root_ = &root;
  const Index m = std::ssize(root.free);
  Node node{m, Lines(m, m), Doubles(padded(m)), terms_of(root.free), root.rss, root.size};
  for (Index i = 0; i < m; ++i) {
    node.b[i] = root.b[root.free[i].first];
    for (Index j = 0; j < m; ++j) node.c[i][j] = root.c[root.free[i].first][root.free[j].first];
  }
  Terms model = node.terms;
  model.insert(model.end(), root.fixed.begin(), root.fixed.end());
  visit(node, sizes, model);
}

void ColumnTree::visit(const Node& node, Sizes sizes, Terms& model) {
  const auto limit = [&](Index size) { return root_->widened(worker_.limit(size)); };
  if (sizes.most >= node.size && node.rss <= limit(node.size)) worker_.submit(model);
  const Index m = node.count;
  worker_.spend(10 * m * m);
  std::vector<Index> order(m);
  std::iota(order.begin(), order.end(), 0);
  const auto cost = [&](Index j) { return node.b[j] * node.b[j] / node.c[j][j]; };
  std::ranges::sort(order, {}, cost);
  for (Index i = 0; i < m; ++i) {
    const Index pivot = order[i];
    const double rss = node.rss + cost(pivot);
    Sizes open{std::max(sizes.least, node.size - 1 - i), std::min(sizes.most, node.size - 1)};
    while (!open.empty() && rss > limit(open.most)) --open.most;
    if (open.empty()) continue;
    Node child{i, Lines(i, i), Doubles(padded(i)), Terms(i), rss, node.size - 1};
    for (Index j = 0; j < i; ++j) {
      const double factor = node.c[pivot][order[j]] / node.c[pivot][pivot];
      child.terms[j] = node.terms[order[j]];
      child.b[j] = node.b[order[j]] - factor * node.b[pivot];
      for (Index k = 0; k < i; ++k) {
        child.c[j][k] = node.c[order[j]][order[k]] - factor * node.c[pivot][order[k]];
      }
    }
    std::erase(model, node.terms[pivot]);
    visit(child, open, model);
    model.push_back(node.terms[pivot]);
  }
}

}  // namespace hatmatrix::subsets
