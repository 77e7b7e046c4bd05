// G = X'X, with any ridge on its diagonal, and z = X'y, for columns of unit length.
//
// Without a ridge G is stored. With one the columns far outnumber the rows, and entries are formed
// as they are needed. A product with all of G is then a pass over X, which memory holds back; so it
// reads a copy of X rounded to bytes, and allows for how far off that can be.
#pragma once

#include <cstdint>
#include <mutex>

#include "core/subsets/worker.hpp"

namespace hatmatrix::subsets::sparse {

using Columns = std::vector<int>;

// Multiples of lines of one length.
struct Combination {
  void add(double factor, const double* line) {
    factors.push_back(factor);
    lines.push_back(line);
  }
  void clear() {
    factors.clear();
    lines.clear();
  }
  // to = from - the combination
  void subtract(double* to, const double* from, Index length) const;

  std::vector<double> factors;
  std::vector<const double*> lines;
};

class Gram {
 public:
  Gram(const Problem& problem, Watch& watch);

  bool is_stored() const { return problem_.ridge.empty(); }
  // Empty unless G is stored. Noise and later twins have the lines of the identity.
  const Lines& matrix() const { return matrix_; }
  const Doubles& diagonal() const { return diagonal_; }
  const Doubles& z() const { return z_; }

  // Plain terms whose columns are the same up to sign would make G singular, so the first of them
  // stands for all. A column with no earlier twin is its own original.
  int original(Index column) const { return originals_[column]; }
  const Columns& later_twins(Index column) const { return twins_[column]; }

  void copy_column(int column, double* to, Worker& worker) const;
  // Fills the lines of `to` from `first` on, up to the diagonal, with G among these columns.
  void fill(const Columns& columns, Index first, Lines& to, Worker& worker) const;

  // For a G that is not stored: replaces r by upper bounds on |r - X'v|, apart from the rounding
  // of doubles.
  void subtract_roughly(const Doubles& v, double* r, Worker& worker) const;

 private:
  void find_twins(Pace& pace);
  void round_to_bytes(Pace& pace);

  const Problem& problem_;
  Lines matrix_;
  Doubles diagonal_;
  Doubles z_;
  Columns originals_;
  std::vector<Columns> twins_;

  Index byte_stride_ = 0;
  AlignedVector<std::int8_t> bytes_;
  std::vector<double> byte_units_;
  std::vector<double> byte_errors_;  // the distance between each column and its copy

  mutable std::mutex mutex_;
  mutable std::vector<Doubles> kept_;  // columns of G, each written once
  mutable Index kept_count_ = 0;
};

}  // namespace hatmatrix::subsets::sparse
