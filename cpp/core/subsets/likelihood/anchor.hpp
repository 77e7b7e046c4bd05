// A fit from which smaller models are bounded without being fitted. With C the inverse information
// and Z = XC, the move u = Zv gives the bound of dual.hpp for any v on the dropped columns.
//
// One pass over the rows prices one v. For all the subsets at once, each free term gets a
// multiplier of its own, used if it is dropped. Every row's u then lies in a known range, where its
// cost is at most a parabola, so the bound is a quadratic in the indicators of the dropped terms.
#pragma once

#include "core/subsets/likelihood/fit.hpp"

namespace hatmatrix::subsets::likelihood {

// The fit's own parabola, once some columns are dropped. It only proposes, and proves nothing.
struct Parabola {
  // Drops these slots from `parent`, and keeps the rows of C for those.
  void drop(const Parabola& parent, std::span<const Index> slots, std::span<const Index> kept);

  Lines c;
  Doubles b;  // by slot: the coefficient if it is free, and v if it is dropped
  std::vector<Index> dropped;
  double deviance = 0;
};

// The deviance is at least base + sum gains[t] - sum over pairs of clashes[t][u], over the dropped
// terms. They are numbered by their place in the anchor.
struct Tally {
  double base = -kInfinity;
  Doubles gains;
};

class Anchor {
 public:
  // The free terms' columns are the last of the fit, and are called slots. Takes the fit's dual.
  void set(Fit& fit, const Problem& problem, const Terms& free, Parabola& parabola);
  // Aims at no more than `price` for each unit of size. It holds for the models that keep at
  // most `kept` free terms. Also finds the reach.
  void set_tally(const Parabola& parabola, const Sample& sample, double price, Index kept,
                 Tally& tally);

  Index place(int term) const { return places_[term]; }
  std::span<const Index> slots(int term) const {
    return std::span(numbers_).subspan(starts_[place(term)], width(place(term)));
  }
  void list_slots(const Terms& terms, std::vector<Index>& result) const;
  Index rows() const { return dual_.rows; }

  bool can_certify() const { return strain_ < kSafeStrain; }
  // A lower bound on the deviance without the dropped columns.
  struct Certificate {
    double floor;
    double strain;  // of the move that was proposed: above 1, the parabola is far from the truth
  };
  Certificate certify(const Parabola& parabola);
  Coefficients guess(const Parabola& parabola) const;

  double deviance = 0;
  Lines clashes;
  Doubles reach;  // how far each row of the sample is apt to move

 private:
  Index width(Index place) const { return starts_[place + 1] - starts_[place]; }
  Doubles choose_multipliers(const Parabola& parabola, double price);

  const Problem* problem_ = nullptr;
  std::vector<Index> places_;  // by term
  std::vector<Index> starts_;  // by place
  std::vector<Index> numbers_;
  std::vector<Index> columns_;
  std::vector<Index> in_play_;
  Coefficients optimum_;
  std::vector<double> beta_;  // by slot, where the fit stood
  Dual dual_;
  double strain_ = 0;
  Lines inverse_;
  Lines z_;
  // Scratch.
  std::vector<const double*> lines_;
  std::vector<double> amounts_;
  Doubles low_;
  Doubles high_;
  Lines wide_;
  Lines gram_;
  Parabola alone_;
};

}  // namespace hatmatrix::subsets::likelihood
