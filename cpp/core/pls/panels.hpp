// A copy of Z, laid out for many passes over it. It pays only where it stays in cache.
#pragma once

#include <memory>

#include "core/pls/standardised.hpp"
#include "core/threads/crew.hpp"
#include "core/view.hpp"

namespace hatmatrix::pls {

// L, which is Z or Z', in panels of a few lines whose vectors are interleaved. The lines should be
// the short way, so that a panel is still in the first cache when it is read again.
class Panels {
 public:
  Panels(const Standardised& z, bool lines_are_rows, Crew& crew);

  // As in `Products`.
  void there_and_back(const double* direction, const double* offset, double slope, double* dots,
                      double* combined);

 private:
  struct Release {
    void operator()(double* values) const { CacheLineAllocator<double>().deallocate(values, 0); }
  };

  template <class Task>
  void for_each_chunk(const Task& task);

  Index lines_;
  Index length_;
  Index padded_;  // the length, to whole vectors
  Index chunks_;
  Crew& crew_;
  bool backwards_ = false;  // each pass starts on what the last one left in cache
  std::unique_ptr<double[], Release> values_;  // a vector would take a pass to zero them
  AlignedVector<double> direction_;
  AlignedVector<double> partials_;  // a sum for each chunk
};

}  // namespace hatmatrix::pls
