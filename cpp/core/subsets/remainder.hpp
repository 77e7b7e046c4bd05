// What the fixed terms of a branch leave of its free columns and of the response, kept by rows and
// changed only by rotations. This form is slow, but it holds for any rank and any condition.
#pragma once

#include "core/subsets/problem.hpp"
#include "core/subsets/worker.hpp"

namespace hatmatrix::subsets {

// The most columns in a term whose gain is quick to find.
inline constexpr Index kNarrow = 32;

// A free term, and where its columns lie in a branch's matrix.
struct Part {
  int term = 0;
  Index first = 0;
  Index width = 0;
};
using Parts = std::vector<Part>;

Index total_width(const Parts& parts);
Terms terms_of(const Parts& parts);
// Whether every subset of these terms is a model, and its size is their number.
bool all_plain(const Problem& problem, const Parts& parts);
// Whether the part has several columns, or another of `parts` needs it.
bool is_entangled(const Problem& problem, const Part& part, const Parts& parts);

// The most that these terms can add to the size of a model that has `held` terms. Negative if that
// model has too many already.
Index most_added(const Problem& problem, const Parts& parts, Index held);

// The two ways to settle a term. Fixing it fixes what it needs; dropping it drops what needs it.
struct Split {
  Parts settled;
  Parts free;
};
Split split_fixing(const Problem& problem, const Parts& parts, int term);
Split split_dropping(const Problem& problem, const Parts& parts, int term);

class Remainder {
 public:
  // Every term free.
  explicit Remainder(const Problem& problem);
  // The parent with the settled terms fixed, and only the free ones kept.
  Remainder(const Remainder& parent, const Split& split, Worker& worker);

  const double* row(Index i) const { return rows_[top_ + i]; }
  Stripe<const double> lines() const { return stripe(rows_, top_); }
  Index rows() const { return height_; }
  Index response() const { return response_; }  // its column, after all others

  // The RSS of the fixed terms alone.
  double rss() const;
  // After triangulate(), the RSS with all the free terms too; before, a lower bound on it.
  double least_rss() const { return least_rss_; }

  // No model of the branch is larger.
  Index most_size(const Problem& problem) const;

  // The rank and the fall in RSS that a term would add.
  struct Gain {
    Index rank = 0;
    double fall = 0;
  };
  Gain gain(const Part& part, Lines& scratch, Worker& worker) const;

  // Packs the free columns and makes them triangular. Returns the first that depends on earlier
  // ones, or response() if none does.
  Index triangulate(Worker& worker);

  Terms fixed;
  Parts free;  // in the order of their terms
  Index size = 0;

 private:
  // Rotates what a column has from row `top` down into that row, unless it is only noise.
  bool eliminate(Index column, Index top, Index from, Index to, Worker& worker);

  Lines rows_;
  Index top_ = 0;
  Index height_ = 0;
  Index response_ = 0;
  std::vector<double> noise_;
  double least_rss_ = 0;
};

}  // namespace hatmatrix::subsets
