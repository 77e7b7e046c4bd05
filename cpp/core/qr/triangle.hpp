// The triangle R of the rows seen so far, which takes in more of them a tile at a time.
#pragma once

#include "core/qr/panel.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::qr {

// Two bands of so many columns of a tile fit in a second-level cache of 512 KB.
inline constexpr Index kBandCols = 64;

// The reflectors of one tile. Their tails are in the tile itself.
struct Reflections {
  std::vector<Panel> panels;
  Index first_new = 0;  // panels from here on took their rows of R from the tile
};

class Triangle {
 public:
  // With fewer rows than columns in all, R is a trapezoid of that many rows.
  Triangle(Index total_rows, Index cols);

  // A tile is padded with zeros to this many columns.
  static Index tile_cols(Index cols) { return round_up(cols, kPanel); }

  // Takes in the tile's first `count` rows. Only the last tile may hold a part of a panel's rows.
  void absorb(MatrixView tile, Index count, Reflections& reflections, Lookahead& ahead,
              Runner& runner);

  // The way back, for a triangle that has been `set` to a block of Q: fills `tile`, which has the
  // stride of the tails, with their rows of one band of Q. Bands do not touch each other.
  void release(Index band, ConstMatrixView tails, const Reflections& reflections, double* tile);

  // Row i of R, with its diagonal made positive, is row `first` + i `step` of the matrix.
  // Nothing below the diagonal is touched.
  void copy_to(MatrixView matrix, Index first, Index step) const;
  // Replaces R by those rows of the matrix, changing the signs that `copy_to` would. An empty view
  // stands for the identity.
  void set(ConstMatrixView matrix, Index first, Index step);

 private:
  Index place(Index panel, Index group) const;
  Square& square(Index panel, Index group) { return squares_[place(panel, group)]; }
  std::vector<double> signs() const;  // of the diagonal

  Index rows_;
  Index cols_;
  Index panels_;      // the rows, in fours
  Index filled_ = 0;  // how many of those have been reached
  AlignedVector<Square> squares_;
};

}  // namespace hatmatrix::qr
