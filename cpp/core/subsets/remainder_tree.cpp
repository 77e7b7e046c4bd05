#include "core/subsets/remainder_tree.hpp"

#include "core/subsets/enumeration.hpp"
#include "core/subsets/term_tree.hpp"

namespace hatmatrix::subsets {
namespace {

double choose(Index count, Index chosen) {
  double ways = 1;
  for (Index i = 0; i < std::min(chosen, count - chosen); ++i) {
    ways *= static_cast<double>(count - i) / static_cast<double>(i + 1);
  }
  return ways;
}

class RemainderTree {
 public:
  explicit RemainderTree(Worker& worker)
      : worker_(worker), problem_(worker.problem()), terms_(worker) {}

  void explore(Remainder node, Sizes sizes);

 private:
  using Gains = std::vector<std::optional<Remainder::Gain>>;  // by term, found when needed

  Remainder::Gain gain_of(const Remainder& node, const Part& part, Gains& gains);
  Gains measure(Remainder& node, Sizes sizes);
  Sizes enumerate_small(const Remainder& node, Sizes sizes, bool invertible);
  bool try_inverse(const Remainder& node, Sizes sizes, std::vector<char>& suspects);
  void mark_dependence(const Remainder& node, Index column, std::vector<char>& suspects) const;
  void fix(const Remainder& node, int term, const Remainder::Gain& gain, Sizes sizes);

  Worker& worker_;
  const Problem& problem_;
  TermTree terms_;
  Lines scratch_;
};

Remainder::Gain RemainderTree::gain_of(const Remainder& node, const Part& part, Gains& gains) {
  std::optional<Remainder::Gain>& gain = gains[part.term];
  if (!gain) gain = node.gain(part, scratch_, worker_);
  return *gain;
}

// Finds what each free term would add, and drops those that cannot fit or would be idle.
RemainderTree::Gains RemainderTree::measure(Remainder& node, Sizes sizes) {
  Gains gains(problem_.terms.size());
  std::vector<char> useless(problem_.terms.size());
  for (const Part& part : node.free) {
    if (part.width > kNarrow && node.size + problem_.size_of(1, part.width) <= sizes.most) continue;
    const Remainder::Gain gain = gain_of(node, part, gains);
    if (node.size + problem_.size_of(1, gain.rank) > sizes.most) {
      useless[part.term] = 1;
      for (const int other : problem_.terms[part.term].needed_by) useless[other] = 1;
    }
    if (gain.rank == 0 && !is_entangled(problem_, {part.term, 0, 1}, node.free)) {
      useless[part.term] = 1;
    }
  }
  std::erase_if(node.free, [&](const Part& part) { return useless[part.term] != 0; });
  return gains;
}

// Enumerates the smallest sizes while that is the quickest way, and returns the others.
Sizes RemainderTree::enumerate_small(const Remainder& node, Sizes sizes, bool invertible) {
  // More would keep other threads waiting.
  constexpr double kMostSubsets = 2e7;
  // Subsets enumerated in the time that one branch takes to reach an inverse.
  constexpr double kSubsetsPerInverse = 3000;
  const Index count = std::ssize(node.free);
  const Index excess = count - node.rows();
  for (; !sizes.empty(); ++sizes.least) {
    const Index additions = sizes.least - node.size;
    const double subsets = choose(count, additions);
    const bool quicker = !invertible && subsets <= kMostSubsets &&
                         subsets <= kSubsetsPerInverse * choose(excess + additions, additions);
    if (additions > few_additions(count) && !quicker) break;
    enumerate(node, additions, worker_);
  }
  return sizes;
}

// Searches the branch through its inverse if that is safe, and else marks the columns to blame.
bool RemainderTree::try_inverse(const Remainder& node, Sizes sizes, std::vector<char>& suspects) {
  Inversion inversion = invert(node, worker_);
  for (Index j = 0; j < node.response(); ++j) {
    suspects[j] = inversion.inflation[j] <= inversion.tolerable ? 0 : 1;
  }
  if (std::ranges::count(suspects, 1) > 0) return false;
  inversion.inverse.size = node.size + problem_.size_of(std::ssize(node.free), node.response());
  terms_.explore(node, std::move(inversion.inverse), sizes);
  return true;
}

// Marks a dependent column and the earlier ones that make it up.
void RemainderTree::mark_dependence(const Remainder& node, Index column,
                                    std::vector<char>& suspects) const {
  constexpr double kNegligible = 1e-8;
  std::vector<double> parts(column);
  suspects[column] = 1;
  for (Index i = column - 1; i >= 0; --i) {
    const double* row = node.row(i);
    double part = row[column];
    for (Index j = i + 1; j < column; ++j) part -= row[j] * parts[j];
    parts[i] = part / row[i];
    suspects[i] = std::abs(parts[i]) > kNegligible ? 1 : 0;
  }
}

void RemainderTree::fix(const Remainder& node, int term, const Remainder::Gain& gain, Sizes sizes) {
  const Split split = split_fixing(problem_, node.free, term);
  const Index size = node.size + problem_.size_of(1, gain.rank);
  const bool full = size >= sizes.most || std::ssize(node.fixed) + 1 >= problem_.max_terms;
  if (split.settled.size() > 1 || !full) {
    return explore(Remainder(node, split, worker_), sizes);
  }
  // Nothing more fits, so the other columns need no update.
  constexpr double kRounding = 1e-9;
  if (node.rss() * (1 - kRounding) - gain.fall <= worker_.limit(size)) {
    Terms terms = node.fixed;
    terms.push_back(term);
    worker_.submit(std::move(terms));
  }
}

void RemainderTree::explore(Remainder node, Sizes sizes) {
  if (node.size > sizes.most) return;
  if (node.size >= sizes.least && node.rss() <= worker_.limit(node.size)) {
    worker_.submit(node.fixed);
  }
  sizes.least = std::max(sizes.least, node.size + 1);
  Gains gains;

  // Each round explores the models that hold one term, and goes on with those that do not.
  while (true) {
    sizes.most = std::min(sizes.most, node.most_size(problem_));
    sizes = worker_.open(sizes, node.least_rss());
    if (sizes.empty()) return;
    if (gains.empty()) gains = measure(node, sizes);
    if (node.free.empty()) return;
    const bool plain = all_plain(problem_, node.free);
    const Index width = total_width(node.free);
    const Index room = sizes.most - node.size;

    // A triangle gives a bound and leads to the inverse. It is no use with many more columns than
    // rows, nor when there is room for only a term or two.
    constexpr Index kMostExcess = 8;
    const Index places = problem_.max_terms - std::ssize(node.fixed);
    const Index all = problem_.size_of(std::ssize(node.free), width);
    const bool cramped = plain ? room <= few_additions(width)
                               : places <= 2 || room * std::ssize(node.free) <= 2 * all;
    const bool triangular = !cramped && width <= node.rows() + kMostExcess + node.rows() / 8;
    Index dependent = 0;
    if (triangular) {
      dependent = node.triangulate(worker_);
      sizes.most = std::min(sizes.most, node.most_size(problem_));
      sizes = worker_.open(sizes, node.least_rss());
    }
    const bool full_rank = triangular && dependent == width;
    if (plain) sizes = enumerate_small(node, sizes, full_rank);
    if (sizes.empty()) return;

    std::vector<char> suspects(node.response(), triangular ? 0 : 1);
    if (full_rank && try_inverse(node, sizes, suspects)) return;
    if (triangular && !full_rank) mark_dependence(node, dependent, suspects);

    // Among the terms to blame, the strongest; but whole terms before plain ones if all are.
    Part chosen;
    std::pair<bool, double> best{false, -1};
    for (const Part& part : node.free) {
      const auto first = suspects.begin() + part.first;
      if (std::count(first, first + part.width, 1) == 0) continue;
      const std::pair merit{!plain && is_entangled(problem_, part, node.free),
                            gain_of(node, part, gains).fall};
      if (merit > best) std::tie(chosen, best) = std::pair(part, merit);
    }
    worker_.spend(20 * width);

    Parts rest = split_dropping(problem_, node.free, chosen.term).free;
    bool given = false;
    {
      const Worker::Donor donor(worker_, [&]() -> std::optional<Branch> {
        if (std::exchange(given, true)) return std::nullopt;
        return Branch{node.fixed, terms_of(rest), sizes};
      });
      fix(node, chosen.term, gain_of(node, chosen, gains), sizes);
    }
    if (given) return;
    node.free = std::move(rest);
  }
}

}  // namespace

Index few_additions(Index terms) {
  constexpr Index kSmall = 32;    // the inverse takes all sizes at once in less time
  constexpr Index kLarge = 6000;  // triples need all the cross-products in memory
  return terms <= kSmall ? 1 : terms <= kLarge ? 3 : 2;
}

void explore(const Remainder& root, const Branch& branch, Worker& worker) {
  std::vector<Parts*> role(worker.problem().terms.size());
  Split split;
  for (const int term : branch.fixed) role[term] = &split.settled;
  for (const int term : branch.free) role[term] = &split.free;
  for (const Part& part : root.free) {
    if (role[part.term] != nullptr) role[part.term]->push_back(part);
  }
  RemainderTree(worker).explore(Remainder(root, split, worker), branch.sizes);
}

}  // namespace hatmatrix::subsets
