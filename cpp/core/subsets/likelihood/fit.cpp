#include "core/subsets/likelihood/fit.hpp"

namespace hatmatrix::subsets::likelihood {

using simd::load;
using simd::store;

void Fit::start(const std::vector<Index>& of_columns, const Coefficients& guess) {
  columns.clear();
  if (sample_.intercept) columns.push_back(sample_.columns);
  columns.insert(columns.end(), of_columns.begin(), of_columns.end());
  beta.assign(columns.size(), 0);
  whole_.clear();
  for (const Index j : columns) whole_.push_back(sample_.x[j]);
  for (Doubles* values : {&eta_, &trial_, &move_}) values->resize(sample_.rows);
  const auto evaluate = [&] {
    combine(whole_, sample_.rows, beta.data(), eta_.data());
    add_multiple(eta_.data(), 1, sample_.offset.data(), sample_.rows);
    deviance_ = sample_.evaluate(eta_.data(), terms_);
  };
  floor = 0;
  if (!guess.empty()) {
    for (Index k = 0; k < std::ssize(columns); ++k) beta[k] = guess[columns[k]];
    evaluate();
    if (deviance_ <= sample_.first_deviance) return;
    std::ranges::fill(beta, 0);
  }
  if (sample_.intercept) beta[0] = sample_.level;
  evaluate();
}

Coefficients Fit::coefficients() const {
  Coefficients result(sample_.columns + 1);
  for (Index k = 0; k < std::ssize(columns); ++k) result[columns[k]] = beta[k];
  return result;
}

// Sets aside the rows with no more than this deviance and information. If they are few, they only
// lose their weight.
void Fit::choose_rows(double negligible) {
  const Index rows = sample_.rows;
  for (Doubles* values : {&score_, &dual.weights, &dual.falls, &dual.rises, &dual.rest}) {
    values->resize(rows);
  }
  Vec deviance{};
  Vec count{};
  for (Index i = 0; i < rows; i += kWidth) {
    const Vec own = load(&terms_.deviance[i]);
    const Vec information = load(&terms_.information[i]);
    const Vec score = load(&terms_.score[i]);
    const auto plays = simd::max(own, information) > negligible;
    deviance += plays ? own : Vec{};
    count += plays ? simd::broadcast(1) : Vec{};
    store(&score_[i], plays ? score : Vec{});
    store(&dual.weights[i], plays ? information : Vec{});
    const Vec mean = load(&sample_.y[i]) - score * load(&sample_.reciprocals[i]);
    const Vec rise = sample_.counts ? Vec{} : plays ? mean : Vec{};
    store(&dual.rises[i], rise);
    store(&dual.falls[i], plays ? 1 - rise : Vec{});
  }
  dual.deviance = sample_.within + simd::sum(deviance);
  dual.rows = rows;
  in_play.clear();
  lines = whole_;
  const auto playing = static_cast<Index>(simd::sum(count));
  if (playing == 0 || 3 * playing > 2 * rows) return;

  in_play.resize(rows);
  Index* next = in_play.data();
  for (Index i = 0; i < rows; ++i) {
    *next = i;
    next += static_cast<Index>(dual.falls[i] + dual.rises[i] > 0);
  }
  in_play.resize(playing);
  dual.rows = round_up(playing, kRowStep);
  const auto gather = [&](const double* from, double* to) {
#pragma GCC unroll 4
    for (Index i = 0; i < playing; ++i) to[i] = from[in_play[i]];
    std::fill(to + playing, to + dual.rows, 0.0);
  };
  for (Doubles* values : {&score_, &dual.weights, &dual.falls, &dual.rises}) {
    gather(values->data(), values->data());
  }
  gathered_.reshape(std::ssize(lines), dual.rows);
  for (Index k = 0; k < std::ssize(lines); ++k) {
    gather(whole_[k], gathered_[k]);
    lines[k] = gathered_[k];
  }
}

void Fit::weigh_rows(const Doubles* reach) {
  const double* far = reach->data();
  if (!in_play.empty()) {
    for (Index i = 0; i < std::ssize(in_play); ++i) trial_[i] = far[in_play[i]];
    std::fill(trial_.begin() + std::ssize(in_play), trial_.begin() + dual.rows, 0.0);
    far = trial_.data();
  }
  const auto expected = [&](Index i) {
    return load(far + i) * simd::max(load(&dual.falls[i]), load(&dual.rises[i]));
  };
  // Only rows that stand out, so that the parabola stays true.
  Vec strains{};
  Vec weights{};
  for (Index i = 0; i < dual.rows; i += kWidth) {
    strains += load(&dual.weights[i]) * expected(i);
    weights += load(&dual.weights[i]);
  }
  const double allowance = in_play.empty() ? 1.1 : 3;
  const double usual = std::max(1.1, allowance * simd::sum(strains) / simd::sum(weights));
  for (Index i = 0; i < dual.rows; i += kWidth) {
    const Vec share = usual / simd::max(expected(i), simd::broadcast(usual));
    for (Doubles* values : {&dual.weights, &dual.falls, &dual.rises}) {
      store(&(*values)[i], share * load(&(*values)[i]));
    }
  }
}

// Finds row q of the factor, and returns the square of its diagonal.
double Fit::eliminate(Index q) {
  double* row = factor_[q];
  const double* entries = gram_[q];
  double pivot = entries[q];
  // A vector of the row at a time. Above the diagonal lies the transpose.
  for (Index first = 0; first < q; first += kWidth) {
    Vec left = load(entries + first);
    for (Index k = 0; k < first; ++k) left -= row[k] * load(factor_[k] + first);
#pragma GCC unroll 8
    for (Index lane = 0; lane < kWidth; ++lane) {
      const Index k = first + lane;
      if (k >= q) break;
      const double entry = left[lane] * reciprocals_[k];
      left -= entry * load(factor_[k] + first);
      row[k] = entry;
      pivot -= entry * entry;
    }
  }
  for (Index k = 0; k < q; ++k) factor_[k][q] = row[k];
  return pivot;
}

// By the first `count` columns of the information.
void Fit::solve(double* values, Index count) const {
  for (Index k = 0; k < count; ++k) {
    values[k] *= reciprocals_[k];
    simd::add_multiple(values + k + 1, -values[k], factor_[k] + k + 1, count - k - 1);
  }
  for (Index k = count - 1; k >= 0; --k) {
    values[k] *= reciprocals_[k];
    simd::add_multiple(values, -values[k], factor_[k], k);
  }
}

// Takes the earlier columns out of column q, in the rows themselves. Returns the new pivot, or 0 if
// only rounding is left.
double Fit::replace(Index q) {
  const Index rows = dual.rows;
  const Index count = std::ssize(lines);
  Replacement next{q, Doubles(q), Doubles(lines[q], lines[q] + rows)};
  Doubles& left = next.in_play;
  Doubles amounts(count);
  const Columns earlier = Columns(lines).first(q);
  const auto products_with = [&](Columns others) {
    for (Index i = 0; i < rows; ++i) trial_[i] = left[i] * dual.weights[i];
    dots(others, rows, trial_.data(), amounts.data());
  };
  for (int round = 0; round < 2; ++round) {
    products_with(earlier);
    solve(amounts.data(), q);
    combine(earlier, rows, amounts.data(), trial_.data());
    add_multiple(left.data(), -1, trial_.data(), rows);
    simd::add_multiple(next.parts.data(), 1, amounts.data(), q);
  }
  double size = sizes_[q];
  for (Index k = 0; k < q; ++k) size += std::abs(next.parts[k]) * sizes_[k];
  const double* const original = std::exchange(lines[q], left.data());
  products_with(lines);
  worker_.spend(6 * rows * count);
  constexpr double kRounding = 1e-14;
  if (!(std::sqrt(amounts[q]) > kRounding * size)) {
    lines[q] = original;
    return 0;
  }
  for (Index k = 0; k < count; ++k) gram_[std::max(k, q)][std::min(k, q)] = amounts[k];
  sizes_[q] = size;
  replacements_.push_back(std::move(next));
  return eliminate(q);
}

void Fit::factor() {
  constexpr double kWeak = 1e-7;
  const Index count = std::ssize(lines);
  factor_.reshape(count, count);
  reciprocals_.resize(count);
  sizes_.resize(count);
  replacements_.clear();
  separated = false;
  last_weak = -1;
  for (Index q = 0; q < count; ++q) {
    sizes_[q] = std::sqrt(gram_[q][q]);
    double pivot = eliminate(q);
    if (!(pivot > kWeak * gram_[q][q])) {
      last_weak = q;
      pivot = gram_[q][q] > 0 ? replace(q) : 0;
    }
    reciprocals_[q] = pivot > 0 ? 1 / std::sqrt(pivot) : 0;
    separated = separated || !(pivot > 0);
  }
}

// Finds Newton's step, and the bound that comes with it.
void Fit::prepare_step(double negligible, const Doubles* reach) {
  const Index count = std::ssize(columns);
  choose_rows(negligible * sample_.unit());
  if (reach != nullptr) weigh_rows(reach);
  worker_.spend(dual.rows * count * count / 2 + sample_.rows * (count + 50));
  weighted_gram(lines, dual.rows, dual.weights.data(), gram_);
  factor();
  gradient_.resize(count);
  dots(lines, dual.rows, score_.data(), gradient_.data());
  step = gradient_;
  solve(step.data(), count);
  decrement_ = simd::dot(step.data(), gradient_.data(), count);
  for (Index k = 0; k < count; ++k) gradient_[k] = -step[k];
  combine(lines, dual.rows, gradient_.data(), dual.rest.data());
  const Dual::Price price = dual.price(dual.rest.data(), 0);
  strain = price.strain;
  if (strain < kSafeStrain) floor = std::max(floor, dual.deviance - price.cost * (1 + kDualMargin));
  for (auto last = replacements_.rbegin(); last != replacements_.rend(); ++last) {
    simd::add_multiple(step.data(), -step[last->position], last->parts.data(), last->position);
  }
}

// Newton's step for the larger model adds a multiple of what the others leave of the new column.
double Fit::floor_with(Index column) {
  if (last_weak >= 0 || !in_play.empty()) return 0;
  const Index rows = dual.rows;
  const Index count = std::ssize(lines);
  const double* x = sample_.x[column];
  worker_.spend(rows * (2 * count + 20));
  for (Index i = 0; i < rows; i += kWidth) store(&trial_[i], load(x + i) * load(&dual.weights[i]));
  dots(lines, rows, trial_.data(), gradient_.data());
  solve(gradient_.data(), count);
  combine(lines, rows, gradient_.data(), move_.data());
  Vec whole{};
  Vec bend{};
  Vec slope{};
  for (Index i = 0; i < rows; i += kWidth) {
    const Vec left = load(x + i) - load(&move_[i]);
    store(&move_[i], left);
    whole += load(x + i) * load(&trial_[i]);
    bend += left * left * load(&dual.weights[i]);
    slope += left * load(&score_[i]);
  }
  constexpr double kWeak = 1e-4;
  if (!(simd::sum(bend) > kWeak * simd::sum(whole))) return 0;
  const Dual::Price price = dual.price(move_.data(), -simd::sum(slope) / simd::sum(bend));
  return price.strain < kSafeStrain ? dual.deviance - price.cost * (1 + kDualMargin) : 0;
}

double Fit::try_step(double length) {
  add_multiple(trial_.data(), eta_.data(), length, move_.data(), sample_.rows);
  worker_.spend(50 * sample_.rows);
  return sample_.evaluate(trial_.data(), terms_);
}

// Takes the step, or a share or a multiple of it. Returns false if none helps.
bool Fit::advance() {
  const bool is_whole = in_play.empty();
  if (!is_whole) combine(whole_, sample_.rows, step.data(), move_.data());
  for (Index i = 0; i < (is_whole ? dual.rows : std::ssize(in_play)); ++i) {
    move_[is_whole ? i : in_play[i]] = -dual.rest[i];
  }
  const double unseen = 1e-13 * deviance_ + sample_.rounding;
  double length = 1;
  double reached = try_step(length);
  while (!(reached <= deviance_ + unseen)) {
    length *= reached < 4 * deviance_ ? 0.4 : 0.1;
    if (length < 1e-30) return false;
    reached = try_step(length);
  }
  // Towards separation the deviance falls by more than its parabola says, and goes on falling.
  if (length == 1 && strain > kSafeStrain && deviance_ - reached > 1.15 * decrement_) {
    constexpr double kLongest = 16;
    while (length < kLongest) {
      std::swap(terms_, spare_terms_);
      const double further = try_step(2 * length);
      if (!(further < reached)) {
        std::swap(terms_, spare_terms_);
        break;
      }
      reached = further;
      length *= 2;
    }
  }
  add_multiple(eta_.data(), length, move_.data(), sample_.rows);
  simd::add_multiple(beta.data(), length, step.data(), std::ssize(beta));
  deviance_ = reached;
  return true;
}

Fit::Outcome Fit::converge(double limit) {
  constexpr int kMostSteps = 500;
  constexpr double kNegligible = 1e-12;
  constexpr int kMostIdleSteps = 30;
  for (int steps = 0, idle = 0; steps < kMostSteps; ++steps) {
    prepare_step(kNegligible, nullptr);
    if (floor > limit) return Outcome::kBeaten;
    Vec moves{};
    for (Index i = 0; i < dual.rows; i += kWidth) {
      const Vec move = simd::abs(load(&dual.rest[i]));
      moves = simd::max(moves, load(&dual.weights[i]) > 0 ? move : Vec{});
    }
    // The parabola is wrong by less than the product of the largest move and the decrement.
    const double move = largest(moves);
    if (move < 0.01 && move * decrement_ <= 1e-13 * deviance_ + 0.01 * sample_.rounding) {
      return Outcome::kDone;
    }
    // Separated rows can go in and out of play for ever, while the deviance stands still.
    idle = decrement_ < 10 * sample_.rounding ? idle + 1 : 0;
    if (idle > kMostIdleSteps || (move > 0.5 && deviance_ - sample_.within < sample_.rounding)) {
      separated = separated || move > 0.5;
      return Outcome::kDone;
    }
    if (!advance()) break;
  }
  return Outcome::kStuck;
}

// The constants were measured on real and simulated data. Only speed depends on them.
void Fit::approach(double limit, const Doubles* reach) {
  constexpr int kMostSteps = 30;
  constexpr int kMostTries = 3;  // with lowered weights, which make poor steps
  constexpr double kEnoughStrain = 0.8;
  // These three are in units of a row's deviance.
  constexpr double kNegligible = 3e-3;
  constexpr double kNear = 10;
  constexpr double kNothingToProve = 16;
  bool is_near = true;
  for (int steps = 0, tries = 0;; ++steps) {
    const bool weighs = is_near && reach != nullptr && tries++ < kMostTries;
    prepare_step(kNegligible, weighs ? reach : nullptr);
    const bool may_stop = weighs || reach == nullptr || tries > kMostTries;
    if (floor > limit || (may_stop && strain < kEnoughStrain) || steps == kMostSteps) return;
    const double slight = std::min(kNothingToProve * sample_.unit(), sample_.scale / 20);
    if (deviance_ - sample_.within < slight) return;
    is_near = decrement_ < kNear * sample_.unit();
    if (!advance()) return;
  }
}

void Fit::restore(Lines& amounts) const {
  for (auto last = replacements_.rbegin(); last != replacements_.rend(); ++last) {
    for (Index k = 0; k < last->position; ++k) {
      add_multiple(amounts[k], -last->parts[k], amounts[last->position], amounts.stride());
    }
  }
}

void Fit::invert_from(Index first, Lines& result) const {
  const Index count = std::ssize(columns);
  const Index width = count - first;
  result.reshape(count, width + 3);
  std::fill_n(result[0], count * result.stride(), 0.0);
  const auto settle = [&](Index k, Index from, Index to) {
    for (Index c = 0; c < width; c += kWidth) {
      Vec sum = load(result[k] + c);
      for (Index j = from; j < to; ++j) sum -= factor_[k][j] * load(result[j] + c);
      store(result[k] + c, sum * reciprocals_[k]);
    }
  };
  for (Index k = first; k < count; ++k) {
    result[k][k - first] = 1;
    settle(k, first, k);
  }
  for (Index k = count - 1; k >= 0; --k) settle(k, k + 1, count);
}

}  // namespace hatmatrix::subsets::likelihood
