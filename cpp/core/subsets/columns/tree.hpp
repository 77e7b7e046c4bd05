// The tree below an inverse whose terms are single, unrelated columns. Nearly all the time of a
// hard search is spent here.
//
// A node orders its free columns weakest first, by what each costs to drop alone times its leverage
// on the others. Child k drops the k-th, fixes the stronger ones and keeps the weaker ones free.
#pragma once

#include "core/subsets/columns/perspective.hpp"
#include "core/subsets/inverse.hpp"

namespace hatmatrix::subsets {

// A branch whose columns are in the order of its free terms, with zeros in the padding.
struct Bough {
  Inverse inverse;
  Sizes sizes;
};

class ColumnTree {
 public:
  explicit ColumnTree(Worker& worker) : worker_(worker) {}

  // Stops after about this much work, and returns the branches that are left, the largest last.
  std::vector<Bough> explore(const Inverse& root, Sizes sizes,
                             Index work = std::numeric_limits<Index>::max());

 private:
  // The node after `depth` drops, whose parent has set its pivot aside.
  void visit(Index depth, Sizes drops);
  template <Index V>
  void branch(Index depth, Sizes drops);
  template <Index V>
  Index price(Index depth, Sizes drops);
  template <Index V>
  void update(Index depth, Index top);
  template <Index V>
  void trim(Index depth, Index top);
  template <Index V>
  void weigh(Node& node);
  template <Index V>
  void visit_children(Index depth);
  void submit_additions(Index depth, Index additions, Index dropped);

  const double& limit(Index dropped) const { return limits_[std::ssize(root_->free) - dropped]; }
  void read_limits();
  Terms largest_model(Index depth) const;
  Terms fixed_terms(Index depth, Index dropped) const;
  Branch later_children(Index depth) const;
  void set_aside(Index depth);
  std::optional<Branch> split();

  Worker& worker_;
  const Inverse* root_ = nullptr;
  std::vector<Node> nodes_;  // a parent for the root, and then by depth
  Index depth_ = 0;
  Index work_left_ = 0;
  std::vector<Bough> set_aside_;
  long version_ = 0;
  Doubles limits_;                // the RSS to reach, by the number of the root's columns kept
  Doubles reach_;                 // the largest limit up to each number dropped
  Doubles cost_, weight_, left_;  // by slot
  Doubles share_, last_, alone_;  // by rank
  Doubles zeros_;
  Integers keys_;
  Lines scratch_;
  Perspective perspective_;
  bool has_perspective_ = false;
  bool may_build_ = true;  // until a G has proved too blunt
};

}  // namespace hatmatrix::subsets
