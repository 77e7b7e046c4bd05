// Where a search stands, whatever its trees: the best models so far, what is proved of each size,
// and the clock. It also keeps and restores that state, so that a cluster can work in slices.
#pragma once

#include "core/subsets/search.hpp"

namespace hatmatrix::subsets {

class Standing {
 public:
  using Share = std::function<std::vector<Branch>(Pass&, std::vector<Branch>)>;

  Standing(const Problem& of_problem, const Request& for_request, Runner& runner);

  bool settled(Index size) const { return floors[size] >= board.threshold(size); }
  Sizes unsettled() const;
  Branch whole(Sizes sizes) const;
  // The sizes that none of these branches has are proved.
  void settle_outside(const std::vector<Branch>& branches);

  // The deadline for a stage that may use this share of the time that is left.
  double after(double share) const;
  // A pass that looks for every model that the board would take.
  Pass full_pass() { return {problem, board, watch, std::vector(floors.size(), kInfinity)}; }
  // Runs a stage with one worker, and says whether it finished.
  bool alone(double deadline, const std::function<void(Worker&)>& stage);

  void restore(const Piece& piece);
  // If time runs out, the branches come back as they came.
  Piece work_a_slice(const Share& share);
  Findings findings() const;

  const Problem& problem;
  const Request& request;
  Watch watch;
  Leaderboard board;
  Sizes all_sizes;
  // Every model that the board would take has at least this RSS, by size.
  std::vector<double> floors;

 private:
  void report() const;
  std::vector<Model> models() const;
};

}  // namespace hatmatrix::subsets
