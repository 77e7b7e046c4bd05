#include "core/subsets/last_term.hpp"

namespace hatmatrix::subsets {

const Part& LastTerm::part_of(int term) const {
  return *std::ranges::lower_bound(root_.free, term, {}, &Part::term);
}

void LastTerm::find_cross_products() {
  const Index m = root_.response();
  // A vector more, since a term's block may start anywhere.
  g_ = Lines(m, m + 1 + kWidth);
  for (Index i = 0; i < m; i += kBatch) {
    const Index count = std::min(kBatch, m - i);
    const Stripe<const double> r = root_.lines();
    add_products(stripe(g_, i), 1, {r.data + i, r.stride}, r, {count, i + count, m + 1});
    worker_.spend(count * (i + count) * m);
  }
  const double rounding = kEpsilon * static_cast<double>((m + 1) * (2 * m + 8));
  for (Index i = 0; i < m; ++i) g_[i][i] *= 1 - rounding;
  levels_.push_back({-1, 0, root_.rss() * (1 - rounding)});
  start_ = padded(std::ranges::max(root_.free, {}, &Part::width).width);
  steps_ = Lines(0, start_ + g_.stride());
}

void LastTerm::fix(int term) {
  const Part& part = part_of(term);
  const Level before = levels_.back();
  const Index m = root_.response();
  steps_.grow(before.lines + part.width);
  const Stripe<double> lines = stripe(steps_, before.lines);
  for (Index i = 0; i < part.width; ++i) {
    std::fill_n(lines[i], start_, 0.0);
    std::copy_n(g_[part.first + i], g_.stride(), lines[i] + start_);
  }
  add_products(stripe(steps_, before.lines, start_), -1, stripe(steps_, 0, start_ + part.first),
               stripe(steps_, 0, start_), {part.width, before.lines, m + 1});
  for (Index i = 0; i < part.width; ++i) {
    std::copy_n(lines[i] + start_ + part.first, part.width, lines[i]);
  }
  const bool lost = whiten(lines, part.width, start_ + m + 1, 0) < part.width;
  double rss = before.rss;
  for (Index i = 0; i < part.width; ++i) rss -= lines[i][start_ + m] * lines[i][start_ + m];
  levels_.push_back({term, before.lines + part.width, lost ? -1 : rss});
  worker_.spend(part.width * levels_.back().lines * m);
}

double LastTerm::rss_with(const Part& part) {
  const Level& level = levels_.back();
  const Index width = part.width;
  block_.reshape(width, width + 1);
  for (Index i = 0; i < width; ++i) {
    std::copy_n(g_[part.first + i] + part.first, block_.stride(), block_[i]);
  }
  if (level.lines > 0) {
    const auto steps = stripe(steps_, 0, start_ + part.first);
    add_products(stripe(block_), -1, steps, steps, {width, level.lines, width});
  }
  for (Index i = 0; i < width; ++i) block_[i][width] = products_[part.first + i];
  worker_.spend(width * (width + 8) * (width + level.lines));
  if (whiten(stripe(block_), width, width + 1, 0) < width) return -1;
  double rss = level.rss;
  for (Index i = 0; i < width; ++i) rss -= block_[i][width] * block_[i][width];
  return rss;
}

void LastTerm::explore(const Terms& fixed, const Parts& free, Sizes sizes) {
  if (levels_.empty()) find_cross_products();
  // What the last call had fixed too is kept.
  const auto added = std::span(fixed).subspan(root_.fixed.size());
  Index shared = 0;
  while (shared < std::min(std::ssize(added), std::ssize(levels_) - 1) &&
         levels_[shared + 1].term == added[shared]) {
    ++shared;
  }
  levels_.resize(shared + 1);
  for (const int term : added.subspan(shared)) fix(term);

  const Problem& problem = worker_.problem();
  const Level& level = levels_.back();
  const Index m = root_.response();
  products_.assign(g_.stride(), 0);
  for (Index j = 0; j < m; ++j) products_[j] = g_[j][m];
  for (Index l = 0; l < level.lines; ++l) {
    add_multiple(products_.data(), -steps_[l][start_ + m], steps_[l] + start_, m);
  }

  const auto is_wanted = [&](Index size) { return size >= sizes.least && size <= sizes.most; };
  const Index size = root_.size + problem.size_of(std::ssize(added), level.lines);
  if (is_wanted(size) && !(level.rss > worker_.limit(size))) worker_.submit(fixed);
  if (std::ssize(fixed) >= problem.max_terms) return;
  const auto is_free = [&](int term) {
    return std::ranges::binary_search(free, term, {}, &Part::term);
  };
  for (const Part& part : free) {
    const Index larger = size + problem.size_of(1, part.width);
    if (!is_wanted(larger) || std::ranges::any_of(problem.terms[part.term].needs, is_free) ||
        rss_with(part_of(part.term)) > worker_.limit(larger)) {
      continue;
    }
    Terms terms = fixed;
    terms.push_back(part.term);
    worker_.submit(std::move(terms));
  }
}

}  // namespace hatmatrix::subsets
