// The singular values and right vectors of a bidiagonal matrix, by divide and conquer.
#pragma once

#include <span>
#include <vector>

#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::spectrum {

// Row k of a bidiagonal matrix, which has one more row than columns: its entries in columns k - 1
// and k. The first row and the last have only one that counts.
struct BandRow {
  double before = 0;
  double own = 0;
};

struct Singular {
  std::vector<double> squares;  // of the values, ascending
  // A column for each value. It lies by rows, padded with zeros to whole strips and sets of lines.
  AlignedVector<double> vectors;
  Index stride = 0;

  Index size() const { return std::ssize(squares); }
  const double* row(Index i) const { return vectors.data() + i * stride; }
};

// The largest entry must be within a few powers of ten of 1, unless all are 0.
Singular solve_bidiagonal(std::span<const BandRow> rows, Runner& runner);

}  // namespace hatmatrix::spectrum
