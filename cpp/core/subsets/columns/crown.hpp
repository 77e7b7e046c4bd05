// The top of the column tree, where a node has so much below it that the relaxation repays its
// cost. A node splits on one column, or splits its sizes where no one price suits them all. Small
// branches go to the column tree.
#pragma once

#include "core/subsets/columns/relaxation.hpp"
#include "core/subsets/columns/tree.hpp"

namespace hatmatrix::subsets {

class Crown {
 public:
  explicit Crown(Worker& worker);

  void explore(const Inverse& root, Sizes sizes);

 private:
  // A node. Its columns are in the order of its free terms.
  struct Bough {
    void fix(Index j);
    void drop(Index j);
    void remove(Index j);
    double bits() const;

    Inverse inverse;
    Sizes sizes;
    Multipliers multipliers;
  };

  void visit(Bough node);
  void visit_both(Bough first, Bough second);
  void fix_dear_columns(Bough& node) const;
  Index choose(const Bough& node) const;

  Worker& worker_;
  Relaxation relaxation_;
  ColumnTree columns_;
  bool has_many_columns_;
};

}  // namespace hatmatrix::subsets
