// A model that moves one term at a time, and predicts the RSS of all its neighbours in O(kp).
//
// With S the model's columns it keeps H = inv(S'S) and A = H S'[X y], and the cross-products of
// what S leaves of each term with itself (D) and with y (c). Adding a term lowers the RSS by
// c' inv(D) c. Each direction q that the model gains or loses has a row b = q'[X y] and a row v of
// its coefficients on S, and changes H by vv', A by vb' and the cross-products by bb'.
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
    Doubles rss_with;  // by term: infinite if it would add nothing
    std::vector<Index> size_with;
  };

  Tableau(const Problem& problem, Pace& pace);

  const Terms& terms() const { return terms_; }
  bool holds(int term) const { return held_[term] != 0; }
  // Whether the model, less one term (-1 for none), may take this one.
  bool can_add(int term, int dropped) const;
  bool can_drop(int term) const;
  Index size() const { return problem_.size_of(std::ssize(terms_), basis_.size()); }
  Basis& basis() { return basis_; }

  // Whether the clock stopped the last move half way, so that only clear() may follow.
  bool is_torn() const { return torn_; }

  void clear();
  void add(const Terms& terms);
  void drop(int term);
  // Starts again from no terms, if the predictions have drifted.
  void refresh();

  // For the model less one term (-1 for none), valid until the next call. Without `additions`, only
  // the size and the RSS. Only terms that can be added are predicted.
  const Outlook& outlook(int dropped, bool additions);

 private:
  // The diagonal of D, and c.
  struct Sums {
    Doubles squares;
    Doubles products;
  };

  void add_columns(const std::vector<Index>& columns);
  void gain_directions(Index first);
  void lose_directions(std::span<const Index> positions);
  void find_lost_directions(std::span<const Index> positions, Index from, Index v_length);
  // With the first `count` of the lines of b and v.
  void shift(Sums& sums, Index count, double sign) const;
  void shift(Lines& block, const Term& term, Index count, double sign) const;
  void apply(Index count, double sign);
  std::vector<Index> spare_columns(int other_than) const;
  void find_positions(int term);
  Index give_back(int term, bool additions);
  void predict_additions(int dropped, Index lost);

  const Problem& problem_;
  Pace& pace_;
  Basis basis_;
  Terms terms_;
  Index width_ = 0;  // of those terms together
  std::vector<char> held_;
  Terms wide_terms_;
  Lines a_;
  Lines h_;
  Sums empty_, current_, trial_;
  std::vector<Lines> empty_blocks_, blocks_;  // of D, for the wide terms, above the diagonal
  Outlook outlook_;
  // A line for each direction: room to factor a block of H, then b, then v.
  Lines directions_;
  Index b_ = 0;
  Index v_ = 0;
  std::vector<Index> positions_;
  Lines block_;
  bool torn_ = false;
  bool drifted_ = false;
  Index moves_ = 0;
};

}  // namespace hatmatrix::subsets
