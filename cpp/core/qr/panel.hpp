// Householder reflectors, four at a time.
//
// Reflector k is I - 2 u u' / u'u. Its vector u has a "head" in four rows of R and a tail in the
// tile, where it replaces the column that it eliminated. Applying all four to columns a takes one
// pass for d = U'a, then w_k = (d_k - sum over earlier i of (u_k'u_i) w_i) 2 / u_k'u_k, and one
// pass for a -= U w. Both passes work on a square of 4 x 4 from registers.
#pragma once

#include "core/rows/table.hpp"
#include "core/simd.hpp"

namespace hatmatrix::qr {

inline constexpr Index kPanel = 4;

// Four rows of four columns of R.
struct Square {
  simd::Quad row[kPanel];
};

struct Panel {
  double head[kPanel][kPanel];     // [k][i], zero for i < k
  double overlap[kPanel][kPanel];  // u_k'u_i
  double scale[kPanel];            // 2 / u'u, or 0 for no reflection
  Index begin;                     // the tails are zero outside these rows of the tile
  Index end;
  bool reflects;
};

// Makes `top` triangular and the tile's four columns the tails. Rows before `begin` are zero, and
// so is the padding where there are fewer than four.
void factor(Panel& panel, Square& top, MatrixView columns, Index begin, Lookahead& ahead);

// Reflects four columns, in the order of the factorisation, or else in reverse.
void reflect(const Panel& panel, const double* tails, Square& top, double* columns, Index stride,
             Lookahead& ahead);
void reflect_back(const Panel& panel, const double* tails, Square& top, double* columns,
                  Index stride);

}  // namespace hatmatrix::qr
