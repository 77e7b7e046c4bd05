// The tree below an inverse whose terms are single, unrelated columns.
#pragma once

#include <deque>

#include "core/subsets/inverse.hpp"

namespace hatmatrix::subsets {

class ColumnTree {
 public:
  explicit ColumnTree(Worker& worker) : worker_(worker) {}

  void explore(const Inverse& root, Sizes sizes);

 private:
  struct Node {
    Index count = 0;
    Lines c;
    Doubles b;
    Terms terms;
    double rss = 0;
    Index size = 0;
  };
  void visit(const Node& node, Sizes sizes, Terms& model);

  Worker& worker_;
  const Inverse* root_ = nullptr;
};

}  // namespace hatmatrix::subsets
