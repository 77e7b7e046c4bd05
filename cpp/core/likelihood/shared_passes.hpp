// Variants of Newton's pass, which share their handling of a tile: for many models or folds at
// once, with Firth's additions, and for a quadratic that lies under the loss of many models.
//
// That quadratic comes about as follows.
// While the coefficients stay within b + B u, for |u| <= 1, the eta of row x moves by at most
// t = |B'x|. On that interval its loss lies above the parabola that touches it at the middle and
// meets it at the flatter end. The triangle of the rows, weighted by those parabolas' curvatures,
// therefore bounds the loss from below in the whole ellipsoid.
#pragma once

#include "core/likelihood/newton.hpp"

namespace hatmatrix::shared_passes {

// The table's one response is y. `weights` may be null.
struct Rows {
  const families::Family& family;
  const Table& table;
  const double* shift;
  const double* weights;
};

struct Model {
  std::vector<Index> columns;  // of the table
  std::vector<double> coef;    // of those columns
  // Comes in as zeros, with a square for each chunk. Its cross-products become the information.
  MatrixView stack;
};

Index chunk_count(const Table& table);

// What `newton::evaluate` gives, for each model on its own columns.
std::vector<newton::Sums> evaluate_each(const Rows& rows, const std::vector<Model>& models,
                                        Runner& runner);

// Column k of `gradients` becomes the gradient, at column k of `coefs`, of the rows whose entry in
// `folds` is not k. It must come in as zeros.
void gradients_without_folds(const Rows& rows, const double* folds, ConstMatrixView coefs,
                             MatrixView gradients, Runner& runner);

// For logit: what `newton::evaluate` gives, once each row has gained half its leverage in events
// and half in failures. `root` is that of the inverse information at `coef`.
newton::Sums with_firths_additions(const Rows& rows, const double* coef, ConstMatrixView root,
                                   MatrixView r, Runner& runner);

// For logit or Poisson: the loss and gradient at `coef`, and in `r` the triangle of the curvatures
// for the ellipsoid of `axes`. Rows whose score and information are both below `negligible` are
// left out, which can only lower the loss.
newton::Sums minorant(const Rows& rows, const double* coef, ConstMatrixView axes, double negligible,
                      MatrixView r, Runner& runner);

}  // namespace hatmatrix::shared_passes
