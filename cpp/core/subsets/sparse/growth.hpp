// A model that grows and shrinks by whole terms, and the terms that may still join it.
#pragma once

#include "core/subsets/sparse/path.hpp"

namespace hatmatrix::subsets::sparse {

// What a term adds to a model's size. No column depends on others here, unless it is noise.
Index size_of(const Problem& problem, const Term& term);

class Growth {
 public:
  // The branch's fixed terms, with its free ones open, for sizes up to the branch's largest.
  Growth(const Gram& gram, const Branch& branch, Worker& worker);

  const Path& path() const { return path_; }
  const Terms& terms() const { return terms_; }
  Index size() const { return size_; }
  // 1 for the columns of the terms that may join, and otherwise 0.
  const Doubles& open() const { return open_; }
  // What all of those would add to the size.
  Index open_size() const { return open_size_; }
  // The open terms that this column stands for: its own, and its twins'.
  Terms terms_of(Index column) const;
  // The most columns that can add this much to the size.
  Index columns_for(Index size) const { return std::min(size * widest_, problem_.columns); }

  // An open term, with those that it needs and the model lacks.
  Terms with_needs(int term) const;
  Index size_of(const Terms& terms) const;
  // The open column that gains most alone, or -1.
  int best_column() const;

  void add(const Terms& terms);
  // Closes a term, and those that need it.
  void drop(int term);

  struct Mark {
    Index terms;
    Index closed;
    Index depth;
    Index size;
  };
  Mark mark() const { return {std::ssize(terms_), std::ssize(closed_), path_.depth(), size_}; }
  void return_to(const Mark& mark);
  // The models that were in reach at an earlier mark, less those with one term.
  Branch branch_without(int term, const Mark& mark, Sizes sizes) const;

 private:
  void set_open(int term, bool open);
  void close(int term);

  const Gram& gram_;
  const Problem& problem_;
  Index widest_ = 1;  // columns to a unit of size
  Path path_;
  Terms terms_;
  Index size_ = 0;
  Terms term_of_;
  std::vector<Index> sizes_;  // by term
  std::vector<char> is_open_;
  Doubles open_;
  Index open_size_ = 0;
  Terms closed_;  // in order
};

}  // namespace hatmatrix::subsets::sparse
