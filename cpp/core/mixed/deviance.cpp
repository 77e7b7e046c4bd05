#include "core/mixed/deviance.hpp"

#include <algorithm>
#include <utility>

#include "core/mapped.hpp"
#include "core/qr/reduction.hpp"

namespace hatmatrix::mixed {

Problem::Problem(ConstMatrixView random, ConstMatrixView fixed, ConstMatrixView within,
                 View<const Index> entries, std::vector<Pair> pairs, Pattern pattern)
    : rows_(entries.cols),
      slots_(entries.rows),
      random_columns_(random.rows),
      columns_(fixed.rows),
      pairs_(std::move(pairs)),
      pattern_(std::move(pattern)),
      in_slot_(slots_) {
  random_.reserve(rows_ * random_columns_);
  fixed_.reserve((rows_ + within.rows) * columns_);
  places_.reserve(rows_ * slots_);
  std::vector<Index> slot_at(pattern_.size(), -1);
  for (const Index row : pattern_.row_order) {
    random_.insert(random_.end(), random.column(row), random.column(row) + random_columns_);
    fixed_.insert(fixed_.end(), fixed.column(row), fixed.column(row) + columns_);
    for (Index a = 0; a < slots_; ++a) {
      const Index place = places_.emplace_back(pattern_.place[entries(a, row)]);
      slot_at[place] = a;
      for (Index b = 0; b < a; ++b) {
        positions_.push_back(pattern_.position(place, pattern_.place[entries(b, row)]));
      }
    }
  }
  for (Index i = 0; i < within.rows; ++i) {
    for (Index c = 0; c < columns_; ++c) fixed_.push_back(within(i, c));
  }
  for (Index place = 0; place < pattern_.size(); ++place) {
    if (slot_at[place] >= 0) in_slot_[slot_at[place]].push_back(place);
  }
}

// The entries of A, row after row.
std::vector<double> Problem::load(ConstMatrixView loadings) const {
  std::vector<double> a(rows_ * slots_);
  for (Index slot = 0; slot < slots_; ++slot) {
    for (Index c = 0; c < random_columns_; ++c) {
      const double loading = loadings(c, slot);
      if (loading == 0) continue;
      for (Index i = 0; i < rows_; ++i) {
        a[i * slots_ + slot] += random_[i * random_columns_ + c] * loading;
      }
    }
  }
  return a;
}

std::optional<Cholesky> Problem::factorise(ConstMatrixView loadings, Runner& runner) const {
  return factorise(load(loadings), runner);
}

std::optional<Cholesky> Problem::factorise(const std::vector<double>& a, Runner& runner) const {
  Cholesky m(pattern_);
  const Index* position = positions_.data();
  for (Index first = 0; first < rows_ * slots_; first += slots_) {
    for (Index i = first; i < first + slots_; ++i) {
      m.values[pattern_.diagonal[places_[i]]] += a[i] * a[i];
      for (Index j = first; j < i; ++j) m.values[*position++] += a[i] * a[j];
    }
  }
  if (!m.factorise(runner)) return {};
  return m;
}

// One evaluation. Its matrices have a column for each place.
class Problem::Work {
 public:
  Work(const Problem& problem, std::vector<double> a, Cholesky m, Evaluation& result)
      : p_(problem), a_(std::move(a)), m_(std::move(m)), result_(result) {}

  void run(Runner& runner) {
    result_.log_determinant = m_.log_determinant;
    find_effects(runner);
    find_information();
    m_.invert_tails(runner);
    m_.invert_columns(runner);
    result_.cancellation = m_.cancellation();
    find_sums();
  }

 private:
  // Adds to `sums` the outer product of row i of A with `values`.
  void scatter(Index i, const double* __restrict values, MatrixView sums) const {
    for (Index at = i * p_.slots_; at < (i + 1) * p_.slots_; ++at) {
      double* __restrict const sum = sums.column(p_.places_[at]);
      const double entry = a_[at];
      for (Index c = 0; c < sums.rows; ++c) sum[c] += entry * values[c];
    }
  }

  // Takes from `values` the product of row i of A with `effects`.
  void subtract(Index i, ConstMatrixView effects, double* __restrict values) const {
    for (Index at = i * p_.slots_; at < (i + 1) * p_.slots_; ++at) {
      const double* __restrict const effect = effects.column(p_.places_[at]);
      const double entry = a_[at];
      for (Index c = 0; c < effects.rows; ++c) values[c] -= entry * effect[c];
    }
  }

  void find_effects(Runner& runner) {
    const Index columns = p_.columns_;
    const Index rows = std::ssize(p_.fixed_) / columns;
    effects_.setZero(columns, p_.pattern_.size());
    const MatrixView b = view_of(effects_);
    for (Index i = 0; i < p_.rows_; ++i) scatter(i, &p_.fixed_[i * columns], b);
    m_.solve(b);

    Table shape;
    shape.rows = std::max(rows + b.cols, columns);
    shape.cols = columns;
    const auto fill = [&](Index, Index first, Index count, MatrixView tile) {
      std::vector<double> row(columns);
      for (Index i = first; i < first + tile.rows; ++i) {
        if (i >= std::min(first + count, rows + b.cols)) {
          std::ranges::fill(row, 0.0);
        } else {
          const double* const from = i < rows ? &p_.fixed_[i * columns] : b.column(i - rows);
          for (Index c = 0; c < columns; ++c) row[c] = from[c];
          if (i < p_.rows_) subtract(i, b, row.data());
        }
        for (Index c = 0; c < columns; ++c) tile(i - first, c) = row[c];
      }
    };
    qr::reduce(shape, fill, result_.r, runner);

    // With a 1 in its corner, the inverse of R turns B into U and u.
    Eigen::MatrixXd unit = mapped(result_.r);
    unit(columns - 1, columns - 1) = 1;
    Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(columns, columns);
    unit.triangularView<Eigen::Upper>().solveInPlace(inverse);
    effects_ = inverse.transpose() * effects_;
    for (Index variable = 0; variable < b.cols; ++variable) {
      std::copy_n(&effects_(0, p_.pattern_.place[variable]), columns,
                  result_.effects.column(variable));
    }
  }

  // I - inv(M) is applied as inv(M) A'A, which keeps its digits where a variance is nearly zero.
  void find_information() {
    const Index count = std::ssize(p_.pairs_);
    const Index last = p_.columns_ - 1;
    Eigen::MatrixXd changed = Eigen::MatrixXd::Zero(count, effects_.cols());
    for (Index pair = 0; pair < count; ++pair) {
      const auto [a, b] = p_.pairs_[pair];
      for (const Index place : p_.in_slot_[b]) {
        changed(pair, place) = effects_(last, place + a - b);
        changed(pair, place + a - b) = effects_(last, place);
      }
    }
    Eigen::MatrixXd negated = Eigen::MatrixXd::Zero(count, effects_.cols());
    std::vector<double> row(count);
    for (Index i = 0; i < p_.rows_; ++i) {
      std::ranges::fill(row, 0.0);
      subtract(i, view_of(changed), row.data());
      scatter(i, row.data(), view_of(negated));
    }
    m_.solve(view_of(negated));
    const Eigen::MatrixXd fixed = effects_.topRows(last) * changed.transpose();
    mapped(result_.information) = -changed * negated.transpose() - fixed.transpose() * fixed;
  }

  // The diagonal of inv(M) A'A, for the same reason.
  std::vector<double> explained() const {
    std::vector<double> sums(p_.pattern_.size());
    const Index* position = p_.positions_.data();
    for (Index first = 0; first < p_.rows_ * p_.slots_; first += p_.slots_) {
      for (Index i = first; i < first + p_.slots_; ++i) {
        sums[p_.places_[i]] += a_[i] * a_[i] * m_.values[p_.pattern_.diagonal[p_.places_[i]]];
        for (Index j = first; j < i; ++j) {
          const double product = a_[i] * a_[j] * m_.values[*position++];
          sums[p_.places_[i]] += product;
          sums[p_.places_[j]] += product;
        }
      }
    }
    return sums;
  }

  void find_sums() {
    const std::vector<double> small = explained();
    const Index last = p_.columns_ - 1;
    std::vector<Index> variable_at(p_.pattern_.size());
    for (Index v = 0; v < p_.pattern_.size(); ++v) variable_at[p_.pattern_.place[v]] = v;
    for (Index pair = 0; pair < std::ssize(p_.pairs_); ++pair) {
      const auto [a, b] = p_.pairs_[pair];
      double trace = 0;
      double fixed = 0;
      double square = 0;
      for (const Index place : p_.in_slot_[b]) {
        // A group's slots are neighbours, in the order of places and down a column.
        const double entry = m_.values[p_.pattern_.diagonal[place] + a - b];
        result_.inverse(a - b, variable_at[place]) = entry;
        if (a != b) {
          trace -= entry;
        } else {
          trace += entry > 0.999 ? small[place] : 1 - entry;
        }
        const double* const one = &effects_(0, place);
        const double* const other = &effects_(0, place + a - b);
        for (Index c = 0; c < last; ++c) fixed += one[c] * other[c];
        square += one[last] * other[last];
      }
      std::ranges::copy(std::array{trace, fixed, square}, result_.sums.column(pair));
    }
  }

  const Problem& p_;
  std::vector<double> a_;
  Cholesky m_;
  Evaluation& result_;
  Eigen::MatrixXd effects_;
};

bool Problem::evaluate(ConstMatrixView loadings, Evaluation& result, Runner& runner) const {
  std::vector<double> a = load(loadings);
  std::optional<Cholesky> m = factorise(a, runner);
  if (!m) return false;
  Work(*this, std::move(a), std::move(*m), result).run(runner);
  return true;
}

}  // namespace hatmatrix::mixed
