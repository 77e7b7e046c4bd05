// The top of the column tree, where a node has so much below it that the relaxation repays its
// cost. The column tree goes first, and an easy search ends there. In what it leaves, a node splits
// on one column, or splits its sizes where no one price suits them all. Small branches go back to
// the column tree, and so do those whose gap the relaxation would be slow to close.
#pragma once

#include "core/subsets/columns/relaxation.hpp"
#include "core/subsets/columns/tree.hpp"

namespace hatmatrix::subsets {

class Crown {
 public:
  explicit Crown(Worker& worker) : worker_(worker), relaxation_(worker), columns_(worker) {}

  void explore(const Inverse& root, Sizes sizes);

 private:
  struct Fork : Bough {
    void fix(Index j);
    void drop(Index j);
    void remove(Index j);
    double bits() const;

    Multipliers multipliers;
  };

  void visit(Fork node);
  void visit_each(std::vector<Fork> nodes);
  void fix_dear_columns(Fork& node) const;
  Index choose(const Fork& node) const;

  Worker& worker_;
  Relaxation relaxation_;
  ColumnTree columns_;
};

}  // namespace hatmatrix::subsets
