#include "core/subsets/sparse/growth.hpp"

namespace hatmatrix::subsets::sparse {
namespace {

Index columns_per_size(const Problem& problem) {
  Index widest = 1;
  for (const Term& term : problem.terms) widest = std::max(widest, term.width);
  return problem.count_terms ? widest : 1;
}

}  // namespace

Index size_of(const Problem& problem, const Term& term) {
  Index rank = 0;
  for (Index j = 0; j < term.width; ++j) rank += problem.is_noise(term.first + j) ? 0 : 1;
  return problem.size_of(1, rank);
}

Growth::Growth(const Gram& gram, const Branch& branch, Worker& worker)
    : gram_(gram),
      problem_(worker.problem()),
      widest_(columns_per_size(problem_)),
      path_(gram, columns_for(branch.sizes.most), worker),
      sizes_(problem_.terms.size()),
      is_open_(problem_.terms.size()),
      open_(gram.z().size()) {
  for (int t = 0; t < std::ssize(problem_.terms); ++t) {
    const Term& term = problem_.terms[t];
    term_of_.insert(term_of_.end(), term.width, t);
    sizes_[t] = sparse::size_of(problem_, term);
  }
  for (const int term : branch.free) set_open(term, true);
  add(branch.fixed);
}

void Growth::set_open(int term, bool open) {
  is_open_[term] = open ? 1 : 0;
  open_size_ += open ? sizes_[term] : -sizes_[term];
  const Term& columns = problem_.terms[term];
  for (Index j = columns.first; j < columns.first + columns.width; ++j) {
    const int column = gram_.original(j);
    open_[column] = !problem_.is_noise(j) && (open || !terms_of(column).empty()) ? 1 : 0;
  }
}

void Growth::close(int term) {
  if (is_open_[term] == 0) return;
  set_open(term, false);
  closed_.push_back(term);
}

Terms Growth::terms_of(Index column) const {
  Terms terms;
  if (is_open_[term_of_[column]] != 0) terms.push_back(term_of_[column]);
  for (const int twin : gram_.later_twins(column)) {
    if (is_open_[term_of_[twin]] != 0) terms.push_back(term_of_[twin]);
  }
  return terms;
}

Terms Growth::with_needs(int term) const {
  Terms terms{term};
  for (const int margin : problem_.terms[term].needs) {
    if (is_open_[margin] != 0) terms.push_back(margin);
  }
  return terms;
}

Index Growth::size_of(const Terms& terms) const {
  Index size = 0;
  for (const int term : terms) size += sizes_[term];
  return size;
}

int Growth::best_column() const {
  int best = -1;
  double most = -1;
  for (int j = 0; j < problem_.columns; ++j) {
    if (open_[j] != 0 && !(path_.gain(j) <= most))
      std::tie(best, most) = std::pair(j, path_.gain(j));
  }
  return best;
}

void Growth::add(const Terms& terms) {
  for (const int term : terms) {
    close(term);
    terms_.push_back(term);
    size_ += sizes_[term];
    const Term& columns = problem_.terms[term];
    for (Index j = columns.first; j < columns.first + columns.width; ++j) {
      if (problem_.is_noise(j)) continue;
      path_.fix(gram_.original(j));
      for (const int twin : terms_of(gram_.original(j))) close(twin);
    }
  }
}

void Growth::drop(int term) {
  close(term);
  for (const int other : problem_.terms[term].needed_by) close(other);
}

void Growth::return_to(const Mark& mark) {
  for (; std::ssize(closed_) > mark.closed; closed_.pop_back()) set_open(closed_.back(), true);
  terms_.resize(mark.terms);
  path_.return_to(mark.depth);
  size_ = mark.size;
}

Branch Growth::branch_without(int term, const Mark& mark, Sizes sizes) const {
  std::vector<char> was_open = is_open_;
  for (Index i = mark.closed; i < std::ssize(closed_); ++i) was_open[closed_[i]] = 1;
  was_open[term] = 0;
  for (const int other : problem_.terms[term].needed_by) was_open[other] = 0;
  Terms free;
  for (int t = 0; t < std::ssize(was_open); ++t) {
    if (was_open[t] != 0) free.push_back(t);
  }
  return {Terms(terms_.begin(), terms_.begin() + mark.terms), std::move(free), sizes};
}

}  // namespace hatmatrix::subsets::sparse
