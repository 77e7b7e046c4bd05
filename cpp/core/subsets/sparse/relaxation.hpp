// How much q more columns can lower the RSS. Let G and z be what the fixed columns leave, and D a
// diagonal with Q = G - D positive semidefinite. For any u, with r = z - Qu,
//
//     gain(S) <= u'Qu + the sum over S of r_j^2 / D_j.
//
// The best u is sparse: it maximises 2z'u - u'Qu - the sum of D_j u_j^2 / t_j, with shares t_j in
// (0, 1] that add up to q. Coordinate descent finds it on a few active columns, and one pass over
// all columns then either proves the bound or names more to let in. That pass allows for its own
// rounding, and trusts nothing of the descent but u.
#pragma once

#include "core/subsets/sparse/path.hpp"

namespace hatmatrix::subsets::sparse {

// The columns on which u may differ from zero, scaled so that D is the identity.
struct Active {
  Index count() const { return std::ssize(columns); }

  Columns columns;
  Lines q;
  Doubles u;
  Doubles r;
  Index depth = 0;  // of the path, when q was brought up to date
  double cut = 0;   // the q-th largest r^2
};

class Relaxation {
 public:
  // `open` is 1 for the columns that may be added, and 0 for the others.
  Relaxation(const Gram& gram, const Doubles& d, const Path& path, const Doubles& open,
             Worker& worker);

  // Whether it is proved that no `room` open columns lower the RSS by `fall`.
  bool rules_out(Active& active, Index room, double fall);
  // The most that 0, 1, ... `most` open columns can gain, from the u that is best for `room`.
  std::vector<double> most_gains(Active& active, Index room, Index most);
  // The column that the relaxation leans on most, or -1 if it uses none.
  int mainstay(const Active& active) const;

 private:
  struct Values {
    double reached;  // by the relaxation, so that no u can prove less
    double bound;    // if no other column mattered
  };

  void refresh(Active& active);
  Values descend(Active& active, Index room);
  double price(const Active& active, Index room);
  bool admit(Active& active, Index room);
  Index next_count(const Active& active, Index room) const;
  double score(Index column) const;

  const Gram& gram_;
  const Path& path_;
  const Doubles& open_;
  Worker& worker_;
  const Doubles& d_;
  Doubles scales_;  // 1 / sqrt(D)

  // From the last pricing.
  Doubles r_;  // where it is rough, no less than the true |r|
  double quadratic_ = 0;
  double error_ = 0;                                // of any entry of r_
  std::vector<std::pair<double, int>> contenders_;  // r^2 / D and the column, descending

  Combination combination_;
  Doubles scratch_;
  std::vector<char> flags_;
};

}  // namespace hatmatrix::subsets::sparse
