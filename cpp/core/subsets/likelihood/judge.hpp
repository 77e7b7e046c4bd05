// Turns terms into independent columns, and gives a model its deviance and its place on the board.
#pragma once

#include <atomic>
#include <map>

#include "core/subsets/likelihood/fit.hpp"

namespace hatmatrix::subsets::likelihood {

// What all the threads of a search share.
struct Setting {
  Sample sample;
  bool has_dependence = false;        // among all the columns
  std::atomic<Index> refits = 0;      // in the tree, so far
  std::map<Terms, bool> separated{};  // of the models that were offered to the board
  std::mutex mutex{};                 // guards that
};

class Judge {
 public:
  Judge(Setting& setting, Worker& worker);

  // In the order of the terms, without those that depend on earlier ones.
  std::vector<Index> columns_of(const Terms& terms);
  Index size_of(const Terms& terms);

  // The deviance, or its limit under separation. Infinite if it is shown to exceed `limit`.
  // Throws std::domain_error if the fit does not converge.
  double deviance(const Terms& terms, const Coefficients& guess, double limit);
  // Offers the model to the board, unless it cannot enter or has an idle term.
  void submit(Terms terms, const Coefficients& guess);

  Fit fit;

 private:
  Setting& setting_;
  Worker& worker_;
  const Problem& problem_;
  Pace pace_;
  Basis basis_;
};

}  // namespace hatmatrix::subsets::likelihood
