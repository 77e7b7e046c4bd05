// The eigenvalues and eigenvectors of a symmetric tridiagonal matrix, by divide and conquer.
#pragma once

#include <span>
#include <vector>

#include "core/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::spectrum {

struct Eigensystem {
  std::vector<double> values;  // ascending
  // A column for each value. It lies by rows, padded with zeros to whole strips and sets of lines.
  AlignedVector<double> vectors;
  Index stride = 0;

  Index size() const { return std::ssize(values); }
  const double* row(Index i) const { return vectors.data() + i * stride; }
};

// beside[i] joins i - 1 and i. The norm of the matrix must be near 1. `diagonal` is overwritten.
Eigensystem solve_tridiagonal(std::span<double> diagonal, const double* beside, Runner& runner);

}  // namespace hatmatrix::spectrum
