// A model that moves one term at a time, and predicts the RSS of all its neighbours in O(kp).
//
// With S the model's columns it keeps H = inv(S'S) and A = H S'[X y], and the cross-products of
// what S leaves of each term with itself (D) and with y (c). Adding a term lowers the RSS by
// c' inv(D) c. Dropping column i gives back the row a = A_i / sqrt(H_ii): D += aa', c += a a_y.
// Predictions lose digits as cross-products do; the RSS of the model itself comes from a Basis.
#pragma once

#include "core/subsets/basis.hpp"

namespace hatmatrix::subsets {

class Tableau {
 public:
  // What a model leaves unexplained, and what each term would make of it.
  struct Outlook {
    Index size = 0;
    double rss = 0;
    Doubles squares;   // the diagonal of D
    Doubles products;  // c
    Doubles blocks;    // the lower triangles of D for terms of several columns
    Doubles rss_with;  // by term: infinite if it would add nothing
    std::vector<Index> size_with;
  };

  Tableau(const Problem& problem, Pace& pace);

  const Terms& terms() const { return terms_; }
  bool holds(int term) const { return held_[term] != 0; }
  Index size() const { return problem_.size_of(std::ssize(terms_), basis_.size()); }
  Basis& basis() { return basis_; }

  void clear();
  void add(int term);
  void drop(int term);
  // Starts again from no terms, if the predictions have drifted.
  void refresh();

  // For the model less one term (-1 for none), valid until the next call. Without `additions`, only
  // the size and the RSS.
  const Outlook& outlook(int dropped, bool additions);

 private:
  void add_column(Index column);
  void drop_column(Index position);
  // D += sign aa', c += sign a a_y
  void shift(Outlook& outlook, const double* row, double sign) const;
  void give_back(int term, bool additions);
  void predict_additions();

  const Problem& problem_;
  Pace& pace_;
  Basis basis_;
  Terms terms_;
  std::vector<char> held_;
  Terms wide_terms_;
  std::vector<Index> block_start_;
  Lines a_;
  Lines h_;
  Outlook empty_;
  Outlook current_;
  Outlook trial_;
  Doubles row_;
  Lines rows_;
  std::vector<Index> positions_;
  std::vector<double> block_;
  bool drifted_ = false;
  Index moves_ = 0;
};

}  // namespace hatmatrix::subsets
