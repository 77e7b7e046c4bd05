#include "core/subsets/likelihood/start.hpp"

#include "core/subsets/local_search.hpp"

namespace hatmatrix::subsets::likelihood {
namespace {

// The least-squares problem whose RSS is the deviance to second order about these coefficients.
Problem approximation(const Sample& sample, const Coefficients& centre, Worker& worker) {
  const Problem& problem = worker.problem();
  const Index first = sample.intercept ? 1 : 0;
  std::vector<const double*> lines;
  std::vector<double> beta;
  for (Index k = -first; k < sample.columns; ++k) {
    lines.push_back(sample.x[k < 0 ? sample.columns : k]);
    beta.push_back(centre[k < 0 ? sample.columns : k]);
  }
  const Index count = std::ssize(lines);
  Doubles eta(sample.rows);
  combine(lines, sample.rows, beta.data(), eta.data());
  add_multiple(eta.data(), 1, sample.offset.data(), sample.rows);
  RowTerms terms;
  double rest = sample.evaluate(eta.data(), terms);
  const double least = 0.01 * rest + sample.rounding;
  Lines factor;
  worker.spend(sample.rows * count * count / 2);
  weighted_gram(lines, sample.rows, terms.information.data(), factor);
  std::vector<double> score(count);
  dots(lines, sample.rows, terms.score.data(), score.data());

  // Cholesky's factor by rows, with zeros for a column that depends on earlier ones.
  const Index width = sample.columns + 1;
  std::vector<double> data(width * width);
  const MatrixView triangle{data.data(), width, width, width};
  for (Index q = 0; q < count; ++q) {
    worker.spend(q * q);
    double* row = factor[q];
    const auto reduced = [&](double entry, const double* other, Index k) {
      return factor[k][k] > 0 ? (entry - simd::dot(factor[k], other, k)) / factor[k][k] : 0;
    };
    for (Index k = 0; k < q; ++k) row[k] = reduced(row[k], row, k);
    const double pivot = row[q] - simd::dot(row, row, q);
    row[q] = pivot > 1e-11 * row[q] ? std::sqrt(pivot) : 0;
    score[q] = reduced(score[q], score.data(), q);
    rest -= score[q] * score[q];
    if (q >= first) triangle(q - first, sample.columns) = score[q];
    for (Index k = first; k <= q; ++k) {
      triangle(k - first, q - first) = row[k];
      triangle(k - first, sample.columns) += row[k] * beta[q];
    }
  }
  triangle(sample.columns, sample.columns) = std::sqrt(std::max(rest, least));

  std::vector<double> rounding(width);
  for (Index j = 0; j < width; ++j) rounding[j] = 1e-7 * simd::length(triangle.column(j), width);
  std::vector<Index> widths;
  std::vector<Terms> needs;
  for (const Term& term : problem.terms) {
    widths.push_back(term.width);
    needs.push_back(term.needs);
  }
  Problem result(triangle, rounding.data(), widths, needs, problem.included);
  result.count_terms = problem.count_terms;
  result.max_terms = problem.max_terms;
  return result;
}

std::vector<Model> proposals(const Problem& problem, Criterion criterion, bool is_near,
                             Worker& worker) {
  const Leaderboard& real = worker.pass().board;
  for (double& penalty : criterion.penalty) penalty /= std::pow(problem.response_length, 2);
  Leaderboard board(real.max_size(), real.n_best(), std::move(criterion), problem.perfect());
  LocalSearch local(problem, board, worker.pass().watch);
  local.sweep();
  // The first parabola, about the smallest model, is too rough to repay a thorough search.
  if (is_near || !real.has_criterion()) local.descend();
  if (board.has_criterion()) return {board.overall().begin(), board.overall().end()};
  std::vector<Model> models;
  for (Index size = 0; size <= board.max_size(); ++size) {
    models.insert(models.end(), board.of_size(size).begin(), board.of_size(size).end());
  }
  return models;
}

}  // namespace

void find_good_models(Setting& setting, const Criterion& criterion, Worker& worker) {
  const Leaderboard& board = worker.pass().board;
  Judge judge(setting, worker);
  std::set<Terms> tried;
  Coefficients centre;
  const auto improve_on = [&](const Terms& terms) {
    judge.deviance(terms, centre, kInfinity);
    centre = judge.fit.coefficients();
    for (const Model& model : proposals(approximation(setting.sample, centre, worker), criterion,
                                        !tried.empty(), worker)) {
      if (tried.insert(model.terms).second) judge.submit(model.terms, centre);
    }
  };
  improve_on(worker.problem().included);
  if (board.has_criterion()) {
    for (Terms last; !board.overall().empty() && board.overall().begin()->terms != last;) {
      last = board.overall().begin()->terms;
      improve_on(last);
    }
    return;
  }
  for (Index size = 2; size <= board.max_size(); size += 1 + size / 2) {
    if (!board.of_size(size).empty()) improve_on(Terms(board.of_size(size).begin()->terms));
  }
}

void fit_neighbours(Setting& setting, Worker& worker) {
  const Problem& problem = worker.problem();
  const Leaderboard& board = worker.pass().board;
  Judge judge(setting, worker);
  const auto is_allowed = [&](const Terms& terms) {
    const auto holds = [&](const Terms& some) { return std::ranges::includes(terms, some); };
    return holds(problem.included) &&
           std::ranges::all_of(terms, [&](int t) { return holds(problem.terms[t].needs); });
  };
  std::set<Terms> centres;
  // Tries every addition, drop and swap, unless that has been done. -1 stands for no term.
  const auto go_round = [&](const Ranking& ranking) {
    if (ranking.empty() || !centres.insert(ranking.begin()->terms).second) return false;
    const Terms centre = ranking.begin()->terms;
    judge.deviance(centre, {}, kInfinity);
    const Coefficients guess = judge.fit.coefficients();
    for (Index out = -1; out < std::ssize(centre); ++out) {
      for (int in = -1; in < std::ssize(problem.terms); ++in) {
        if (std::ranges::binary_search(centre, in)) continue;
        Terms terms = centre;
        if (out >= 0) terms.erase(terms.begin() + out);
        if (in >= 0) terms.insert(std::ranges::lower_bound(terms, in), in);
        if (is_allowed(terms)) judge.submit(std::move(terms), guess);
      }
    }
    return true;
  };
  for (bool goes_on = true; goes_on;) {
    goes_on = go_round(board.overall());
    for (Index size = 0; !board.has_criterion() && size <= board.max_size(); ++size) {
      goes_on = go_round(board.of_size(size)) || goes_on;
    }
  }
}

}  // namespace hatmatrix::subsets::likelihood
