// The reflections that take a matrix to a band, and then take that band's vectors back.
#pragma once

#include "core/spectrum/bidiagonal.hpp"
#include "core/spectrum/strip.hpp"
#include "core/threads/parallel.hpp"

namespace hatmatrix::spectrum {

// A reduction's passes are cut into so many parts at most, for threads to share.
inline constexpr Index kMostParts = 8;

// The parts that a pass over so many values is worth.
constexpr Index parts_for(Index values) {
  if (values < 200'000) return values < 13'000 ? 1 : 2;
  return values < 800'000 ? 4 : kMostParts;
}

// Replaces x by u, such that I - u u' takes x to a multiple of its last axis. Returns the multiple.
double make_reflection(double* x, Index count);

// Column j, from 0 to `size`, is to hold the u of the first j axes, and then zeros.
class Reflections {
 public:
  // The last column starts as `excluded`, or as zeros if that is null.
  Reflections(Index size, const double* excluded);

  Index stride() const { return stride_; }
  double* column(Index j) { return columns_.data() + j * stride_; }

  // Writes the vectors of the band, last first, in the axes of the matrix.
  void take_back(const Singular& band, MatrixView vectors, Runner& runner);

 private:
  void reflect(Strip& strip) const;

  Index size_;
  Index stride_;
  AlignedVector<double> columns_;
  std::vector<double> overlaps_;  // of each reflection with the earlier ones of its set of kLines
};

}  // namespace hatmatrix::spectrum
