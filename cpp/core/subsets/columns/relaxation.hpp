// The strongest bound, and the dearest: the perspective bound with the best diagonal for one node.
//
// A model that drops q columns has q coefficients of zero, so for any numbers a_j and s its
// coefficients have sum (a_j beta_j - s)^2 >= q s^2. Taking that from its cost and minimising over
// all beta gives, with A = diag(a) and so long as K = I - ACA is positive definite,
//
//     cost(D) >= q s^2 - e' inv(K) e,    e_j = s - a_j b_j.
//
// The best a and s solve a semidefinite programme. It is concave in (s a, s^2), and is climbed by
// Newton's method with the barrier mu log det K. Dropping or fixing a column leaves K definite, so
// a child starts where its parent stopped, and takes only a few steps. Only speed depends on those
// steps: the bound rests on one Cholesky factor of K, whose diagonal is lowered by its rounding.
#pragma once

#include "core/subsets/columns/cholesky.hpp"
#include "core/subsets/inverse.hpp"

namespace hatmatrix::subsets {

struct Multipliers {
  // What the bound charges for each drop.
  double price() const { return s * s; }

  Doubles a;       // by column
  double s = 0;    // 0 before the first step
  double gap = 0;  // from the bound up to the limit, at the worse end of the sizes; infinite if
                   // there is no bound
};

class Relaxation {
 public:
  explicit Relaxation(Worker& worker) : worker_(worker) {}

  // Improves the multipliers while that may close the node, and returns the sizes left open. The
  // node's columns must be in the order of its free terms, with zeros in the padding.
  Sizes tighten(const Inverse& node, Sizes sizes, Multipliers& multipliers);

  // How much of a column the relaxation keeps, from about 0 to 1, if the gap is finite.
  double share(Index j) const { return shares_[j]; }
  // How far the limits of the open sizes are from a straight line.
  double sag(Sizes sizes) const;

 private:
  double room(Index size) const { return node_->room(worker_, size); }
  double slope(Sizes sizes) const;
  bool start(Multipliers& point, Sizes sizes);
  bool evaluate(const Multipliers& point);
  double bound(Index size, double s) const;
  double gap(Sizes sizes, double s) const;
  Sizes narrow(Sizes sizes, double s) const;
  double find_direction(const Multipliers& point, Sizes sizes, double barrier);
  bool step(Multipliers& point, Sizes sizes, double barrier, double promise);

  Worker& worker_;
  const Inverse* node_ = nullptr;
  Index count_ = 0;
  Cholesky k_, hessian_;
  Lines inverse_;      // of K
  Doubles e_;          // inv(U') e, where K = U'U
  double misfit_ = 0;  // e' inv(K) e
  Doubles shares_;
  Doubles slant_, direction_, border_;
  double price_step_ = 0;
  Multipliers trial_;
};

}  // namespace hatmatrix::subsets
