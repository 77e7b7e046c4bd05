#include "core/subsets/remainder.hpp"

#include <cmath>

namespace hatmatrix::subsets {
namespace {

Split split_off(const Parts& parts, int term, const Terms& with) {
  Split split;
  split.free.reserve(parts.size());
  for (const Part& part : parts) {
    const bool settled = part.term == term || std::ranges::binary_search(with, part.term);
    (settled ? split.settled : split.free).push_back(part);
  }
  return split;
}

}  // namespace

Index total_width(const Parts& parts) {
  Index width = 0;
  for (const Part& part : parts) width += part.width;
  return width;
}

Terms terms_of(const Parts& parts) {
  Terms terms;
  terms.reserve(parts.size());
  for (const Part& part : parts) terms.push_back(part.term);
  return terms;
}

bool is_entangled(const Problem& problem, const Part& part, const Parts& parts) {
  return part.width > 1 || std::ranges::any_of(problem.terms[part.term].needed_by, [&](int term) {
           return std::ranges::binary_search(parts, term, {}, &Part::term);
         });
}

bool all_plain(const Problem& problem, const Parts& parts) {
  return std::ranges::none_of(parts,
                              [&](const Part& part) { return is_entangled(problem, part, parts); });
}

Index most_added(const Problem& problem, const Parts& parts, Index held) {
  const Index places = std::min(problem.max_terms - held, std::ssize(parts));
  if (places < 0 || problem.count_terms) return places;
  if (places == std::ssize(parts)) return total_width(parts);
  Parts widest(places);
  std::ranges::partial_sort_copy(parts, widest, std::greater(), &Part::width, &Part::width);
  return total_width(widest);
}

Split split_fixing(const Problem& problem, const Parts& parts, int term) {
  return split_off(parts, term, problem.terms[term].needs);
}

Split split_dropping(const Problem& problem, const Parts& parts, int term) {
  return split_off(parts, term, problem.terms[term].needed_by);
}

Remainder::Remainder(const Problem& problem)
    : rows_(problem.rows, problem.columns + 1),
      height_(problem.rows),
      response_(problem.columns),
      noise_(problem.noise) {
  for (int t = 0; t < std::ssize(problem.terms); ++t) {
    free.push_back({t, problem.terms[t].first, problem.terms[t].width});
  }
  // A cache line of each row at a time.
  constexpr Index kStep = 8;
  for (Index first = 0; first <= response_; first += kStep) {
    const Index end = std::min(first + kStep, response_ + 1);
    const Index height = *std::max_element(&problem.height[first], problem.height.data() + end);
    for (Index i = 0; i < height; ++i) {
      for (Index j = first; j < end; ++j) rows_[i][j] = problem.column[j][i];
    }
  }
}

Remainder::Remainder(const Remainder& parent, const Split& split, Worker& worker)
    : fixed(parent.fixed),
      free(split.free),
      size(parent.size),
      height_(parent.height_),
      response_(total_width(split.free)),
      least_rss_(parent.least_rss_) {
  // The columns to be fixed go beyond the response, where they are no longer seen.
  std::vector<Index> sources;
  for (Part& part : free) {
    for (Index j = 0; j < part.width; ++j) sources.push_back(part.first + j);
    part.first = std::ssize(sources) - part.width;
  }
  sources.push_back(parent.response_);
  for (const Part& part : split.settled) {
    fixed.push_back(part.term);
    for (Index j = 0; j < part.width; ++j) sources.push_back(part.first + j);
  }
  // They go last first, so that each has only the columns before it to update.
  std::reverse(sources.begin() + response_ + 1, sources.end());
  const Index columns = std::ssize(sources);
  for (const Index source : sources) noise_.push_back(parent.noise_[source]);
  rows_ = Lines(height_, columns);
  for (Index i = 0; i < height_; ++i) {
    for (Index j = 0; j < columns; ++j) rows_[i][j] = parent.row(i)[sources[j]];
    worker.spend(4 * columns);
  }
  for (Index column = columns - 1; column > response_; --column) {
    if (!eliminate(column, 0, 0, column + 1, worker)) continue;
    ++top_;
    --height_;
  }
  size += worker.problem().size_of(std::ssize(split.settled), top_);
}

bool Remainder::eliminate(Index column, Index top, Index from, Index to, Worker& worker) {
  top += top_;
  Index bottom = top_ + height_ - 1;
  while (bottom >= top && rows_[bottom][column] == 0) --bottom;
  double squares = 0;
  for (Index i = top; i <= bottom; ++i) squares += rows_[i][column] * rows_[i][column];
  if (squares <= noise_[column] * noise_[column]) {
    for (Index i = top; i <= bottom; ++i) rows_[i][column] = 0;
    return false;
  }

  // From the bottom up, and between neighbours, which keeps a triangle nearly triangular.
  constexpr double kNoUnderflow = 1e-200;
  double below = rows_[bottom][column];
  squares = below * below;
  for (Index i = bottom - 1; i >= top; --i) {
    double* upper = rows_[i];
    double* lower = rows_[i + 1];
    const double above = upper[column];
    squares += above * above;
    if (squares > kNoUnderflow) {
      const double length = std::sqrt(squares);
      const double cosine = above / length;
      const double sine = below / length;
      for (Index j = from / kWidth * kWidth; j < to; j += kWidth) {
        const Vec a = simd::load(upper + j);
        const Vec b = simd::load(lower + j);
        simd::store(upper + j, cosine * a + sine * b);
        simd::store(lower + j, cosine * b - sine * a);
      }
      below = length;
    } else {
      below = above;
      squares = above * above;
    }
    lower[column] = 0;
  }
  worker.spend((bottom - top + 1) * (2 * (to - from) + 50));
  return true;
}

double Remainder::rss() const {
  double rss = least_rss_;
  for (Index i = 0; i < height_; ++i) rss += row(i)[response_] * row(i)[response_];
  return rss;
}

Index Remainder::most_size(const Problem& problem) const {
  // Each term adds to the rank, but for a margin, which may be there only because it is needed.
  const auto is_margin = [&](const Part& part) {
    return !problem.terms[part.term].needed_by.empty();
  };
  const Index margins = problem.count_terms ? std::ranges::count_if(free, is_margin) : 0;
  return size + std::min(height_ + margins, most_added(problem, free, std::ssize(fixed)));
}

Remainder::Gain Remainder::gain(const Part& part, Lines& scratch, Worker& worker) const {
  if (part.width > kNarrow) {
    const Remainder with(*this, {{part}, {}}, worker);
    return {with.top_, rss() - with.rss()};
  }
  worker.spend(4 * (part.width + 4) * part.width * height_);
  scratch.reshape(part.width + 1, height_);
  const auto fetch = [&](double* to, Index column) {
    for (Index i = 0; i < height_; ++i) to[i] = row(i)[column];
    std::fill(to + height_, to + scratch.stride(), 0.0);
  };
  double* y = scratch[part.width];
  fetch(y, response_);
  Gain gain;
  for (Index column = part.first; column < part.first + part.width; ++column) {
    double* q = scratch[gain.rank];
    fetch(q, column);
    for (int repeat = 0; repeat < 2; ++repeat) {
      for (Index l = 0; l < gain.rank; ++l) {
        add_multiple(q, -dot(scratch[l], q, height_), scratch[l], height_);
      }
    }
    const double length = std::sqrt(dot(q, q, height_));
    if (length <= noise_[column]) continue;
    const double inverse = 1 / length;
    for (Index i = 0; i < height_; ++i) q[i] *= inverse;
    const double amount = dot(q, y, height_);
    gain.fall += amount * amount;
    ++gain.rank;
  }
  return gain;
}

Index Remainder::triangulate(Worker& worker) {
  if (total_width(free) < response_) *this = Remainder(*this, {{}, free}, worker);
  Index rank = 0;
  Index first_dependent = response_;
  for (Index column = 0; column < response_; ++column) {
    if (eliminate(column, rank, column, response_ + 1, worker)) {
      ++rank;
    } else {
      first_dependent = std::min(first_dependent, column);
    }
  }
  for (Index i = rank; i < height_; ++i) least_rss_ += row(i)[response_] * row(i)[response_];
  height_ = rank;
  return first_dependent;
}

}  // namespace hatmatrix::subsets
