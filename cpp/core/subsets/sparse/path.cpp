#include "core/subsets/sparse/path.hpp"

namespace hatmatrix::subsets::sparse {

Path::Path(const Gram& gram, Index most, Worker& worker)
    : gram_(gram), worker_(worker), rounding_(rounding_among(worker.problem(), most)) {
  const double keep = 1 - rounding_;
  const Problem& problem = worker.problem();
  const double total = dot(problem.response(), problem.response(), problem.rows);
  levels_.push_back({{}, gram.z(), gram.diagonal(), keep * total});
  for (double& entry : levels_[0].diagonal) entry *= keep;
}

void Path::fix(int column) {
  const Index length = std::ssize(gram_.z());
  if (std::ssize(levels_) == depth_ + 1) {
    levels_.push_back({Doubles(length), Doubles(length), Doubles(length)});
  }
  const Level& last = levels_[depth_];
  Level& next = levels_[depth_ + 1];
  gram_.copy_column(column, next.step.data(), worker_);
  earlier_.clear();
  for (Index number = 0; number < depth_; ++number)
    earlier_.add(step(number)[column], step(number));
  earlier_.subtract(next.step.data(), next.step.data(), length);

  const bool lost = !(last.diagonal[column] > 0);
  const double scale = lost ? 0 : 1 / std::sqrt(last.diagonal[column]);
  const double amount = last.z[column] * scale;
  next.rss = lost ? -kInfinity : last.rss - amount * amount;
  for (Index j = 0; j < length; j += kWidth) {
    const Vec a = simd::load(&next.step[j]) * scale;
    simd::store(&next.step[j], a);
    simd::store(&next.z[j], simd::load(&last.z[j]) - a * amount);
    simd::store(&next.diagonal[j], simd::load(&last.diagonal[j]) - a * a);
  }
  ++depth_;
  worker_.spend((depth_ + 4) * length);
}

}  // namespace hatmatrix::subsets::sparse
