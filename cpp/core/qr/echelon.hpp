// Least squares on a triangle, and the one rule that decides rank.
//
// A column is kept unless those kept before it explain it up to rounding. The rounding of a
// column is a share of its own length and of its length before the shift; what is left of it may
// also hold the rounding of the columns that explain it. So neither units nor origins matter.
#pragma once

#include <cstdint>

#include "core/qr/reduction.hpp"
#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::qr {

struct Echelon {
  // Rotates `r` so that the kept columns form a triangle of their own. The first `parameters`
  // columns are candidates, and the rest are responses. `shift` is null without an intercept.
  // `inherited`, unless null, has the rounding that each column took from the work that made it.
  Echelon(MatrixView r, const double* shift, Index parameters, Runner& runner,
          const double* inherited = nullptr, Route route = Route::kReflections);

  Index rank() const { return std::ssize(kept); }
  ConstMatrixView inverse() const { return {inverse_.data(), rank(), rank(), stride_}; }
  // For each column that is not kept, responses last: its coefficients on the kept ones.
  ConstMatrixView relations() const {
    return {relations_.data(), rank(), std::ssize(limits), stride_};
  }

  std::vector<Index> kept;
  std::vector<double> limits;     // by relation: the length of a remainder that is mere rounding
  std::vector<double> row_norms;  // of the inverse
  std::vector<double> residuals;  // by response: the length of what is left
  std::vector<double> errors;     // by response: the likely relative error of the coefficients
  double condition = 1;           // about the norm of the inverse, were the columns of length 1

 private:
  void estimate_errors(ConstMatrixView r, const double* shift, const std::vector<double>& lengths,
                       Route route);

  Index stride_;
  AlignedVector<double> inverse_;
  AlignedVector<double> relations_;
};

// For each column of a triangle, the length below which a part of it may be mere rounding.
void rounding_levels(ConstMatrixView r, const double* shift, double* levels);

}  // namespace hatmatrix::qr
