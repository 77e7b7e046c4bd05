// Products with Z = diag(row_factor) (X - 1 centre') diag(column_factor), which is never formed.
// X is read where it lies, along whichever of its rows or columns are contiguous: its "lines".
#pragma once

#include "core/threads/crew.hpp"
#include "core/threads/parallel.hpp"
#include "core/view.hpp"

namespace hatmatrix::pls {

struct Standardised {
  ConstMatrixView lines;  // X' if `by_rows`, else X
  bool by_rows = false;
  const double* centre = nullptr;
  const double* row_factor = nullptr;
  const double* column_factor = nullptr;

  Index rows() const { return by_rows ? lines.cols : lines.rows; }
  Index cols() const { return by_rows ? lines.rows : lines.cols; }
};

// The sums of f d and of (f d)^2 down each column, for d = f (x - centre) and f the row factor:
// what its weighted mean and spread are made from. The column factors are not used.
void column_sums(const Standardised& z, double* sums, double* squares, Runner& runner);

// Each product reads X once, however many columns its other operand has.
class Products {
 public:
  // Without a crew, each product starts threads of its own.
  Products(const Standardised& z, Runner& runner, Crew* crew = nullptr)
      : z_(z), runner_(runner), crew_(crew) {}

  void times(ConstMatrixView right, MatrixView result);             // Z right
  void transposed_times(ConstMatrixView right, MatrixView result);  // Z' right

  // Two products for one read, since a line is still in cache when its dot product is known.
  // With L = Z if the lines are rows, and Z' if they are columns:
  //   dots = L direction,  combined = L' (offset + slope dots);  a null `offset` is zero.
  void there_and_back(const double* direction, const double* offset, double slope, double* dots,
                      double* combined);

 private:
  void dot_lines(ConstMatrixView directions, MatrixView result);
  void combine_lines(ConstMatrixView multipliers, MatrixView result);
  void add_partials(MatrixView result) const;
  template <class Task>
  void for_each_chunk(Index vectors, const Task& task);

  const double* line_factor() const { return z_.by_rows ? z_.row_factor : z_.column_factor; }
  const double* entry_factor() const { return z_.by_rows ? z_.column_factor : z_.row_factor; }

  Standardised z_;
  Runner& runner_;
  Crew* crew_;
  AlignedVector<double> directions_;
  AlignedVector<double> partials_;  // one sum for each chunk, added in a fixed order
};

}  // namespace hatmatrix::pls
