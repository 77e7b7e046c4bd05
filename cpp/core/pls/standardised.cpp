#include "core/pls/standardised.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/simd.hpp"

namespace hatmatrix::pls {
namespace {

using simd::kWidth;
using simd::Vec;

constexpr Index kGroup = 4;  // lines that share each load of the vector beside them
using Scalars = std::array<double, kGroup>;

// Chunks depend on the shape alone, and hold enough lines that their partial sums stay small.
Index chunk_count(ConstMatrixView lines) {
  const Index wanted = std::min(lines.cols / 48, lines.rows * lines.cols / 65536);
  return static_cast<Index>(
      std::bit_floor<std::size_t>(std::clamp<Index>(wanted, 1, Crew::kMostParts)));
}

Index chunk_start(ConstMatrixView lines, Index chunk) {
  return std::min(round_up(lines.cols * chunk / chunk_count(lines), kGroup), lines.cols);
}

Index padded_length(ConstMatrixView lines) { return round_up(lines.rows, kWidth); }

// Consecutive lines. A short group repeats its last one, whose results are then ignored.
struct Group {
  Group() = default;
  Group(const Standardised& z, Index start, Index end)
      : first(start), count(std::min(kGroup, end - start)) {
    for (Index l = 0; l < kGroup; ++l) {
      const Index index = first + std::min(l, count - 1);
      line[l] = z.lines.column(index);
      centre[l] = z.by_rows ? 0 : z.centre[index];
    }
  }

  Index first = 0;
  Index count = 0;
  std::array<const double*, kGroup> line{};
  Scalars centre{};
};

// Returns the dot products of the centred lines of `dotted` with `direction`, and adds those of
// `added`, times `multipliers`, to `sum`. Doing both in one loop keeps memory busy with the first
// group while the second is read from cache.
template <bool kByRows, bool kDot, bool kAdd>
Scalars sweep_in_order(const Standardised& z, const Group& dotted, const double* direction,
                       const Group& added, const Scalars multipliers, double* sum) {
  const Index length = z.lines.rows;
  const double* const centre = z.centre;
  const Group dot = dotted;
  const Group add = added;
  // Short lines that come from memory are fetched a group early. From cache, that would only push
  // out the group that is about to be read again.
  const bool is_cached = length * z.lines.cols <= 2'000'000;
  const Index ahead = is_cached ? 64 : length > 1024 ? 128 : kGroup * z.lines.stride;
  Vec dots[kGroup] = {};
  Index i = 0;
  for (; i + kWidth <= length; i += kWidth) {
    const Vec shared = kByRows ? simd::load(centre + i) : Vec{};
    const auto centred = [&](const Group& group, Index l) {
      return simd::load(group.line[l] + i) - (kByRows ? shared : simd::broadcast(group.centre[l]));
    };
    if constexpr (kDot) {
      const Vec along = simd::load(direction + i);
      for (Index l = 0; l < kGroup; ++l) {
        __builtin_prefetch(dot.line[l] + i + ahead, 0, 3);
        dots[l] += centred(dot, l) * along;
      }
    }
    if constexpr (kAdd) {
      Vec total = simd::load(sum + i);
      for (Index l = 0; l < kGroup; ++l) total += centred(add, l) * multipliers[l];
      simd::store(sum + i, total);
    }
  }
  Scalars result{};
  for (Index l = 0; kDot && l < kGroup; ++l) result[l] = simd::sum(dots[l]);
  for (; i < length; ++i) {
    const auto centred = [&](const Group& group, Index l) {
      return group.line[l][i] - (kByRows ? centre[i] : group.centre[l]);
    };
    for (Index l = 0; l < kGroup; ++l) {
      if constexpr (kDot) result[l] += centred(dot, l) * direction[i];
      if constexpr (kAdd) sum[i] += centred(add, l) * multipliers[l];
    }
  }
  return result;
}

template <bool kDot, bool kAdd>
Scalars sweep(const Standardised& z, const Group& dotted, const double* direction,
              const Group& added, const Scalars& multipliers, double* sum) {
  const auto kernel =
      z.by_rows ? sweep_in_order<true, kDot, kAdd> : sweep_in_order<false, kDot, kAdd>;
  return kernel(z, dotted, direction, added, multipliers, sum);
}

void sum_column(const Standardised& z, Index j, double& sum, double& square) {
  const double* const x = z.lines.column(j);
  Vec sums{};
  Vec squares{};
  Index i = 0;
  for (; i + kWidth <= z.rows(); i += kWidth) {
    const Vec factor = simd::load(z.row_factor + i);
    const Vec value = factor * (simd::load(x + i) - z.centre[j]);
    sums += factor * value;
    squares += value * value;
  }
  sum = simd::sum(sums);
  square = simd::sum(squares);
  for (; i < z.rows(); ++i) {
    const double value = z.row_factor[i] * (x[i] - z.centre[j]);
    sum += z.row_factor[i] * value;
    square += value * value;
  }
}

void sum_rows(const Standardised& z, const Group& group, double* __restrict sums,
              double* __restrict squares) {
  Scalars factors{};
  std::copy_n(z.row_factor + group.first, group.count, factors.begin());
  for (Index j = 0; j < z.cols(); ++j) {
    for (Index l = 0; l < kGroup; ++l) {
      const double value = factors[l] * (group.line[l][j] - z.centre[j]);
      sums[j] += factors[l] * value;
      squares[j] += value * value;
    }
  }
}

int workers_for(ConstMatrixView lines, Index vectors, const Runner& runner) {
  constexpr double kOperationsPerEntry = 8;  // reading it costs more than the arithmetic
  return runner.threads_for(kOperationsPerEntry * lines.rows * lines.cols * vectors);
}

}  // namespace

void column_sums(const Standardised& z, double* sums, double* squares, Runner& runner) {
  const Index chunks = chunk_count(z.lines);
  const Index length = padded_length(z.lines);
  AlignedVector<double> partials(z.by_rows ? 2 * chunks * length : 0);
  runner.for_each(chunks, workers_for(z.lines, 1, runner), [&](Index chunk, int) {
    const Index end = chunk_start(z.lines, chunk + 1);
    for (Index line = chunk_start(z.lines, chunk); line < end; line += z.by_rows ? kGroup : 1) {
      if (z.by_rows) {
        double* const partial = partials.data() + 2 * chunk * length;
        sum_rows(z, Group(z, line, end), partial, partial + length);
      } else {
        sum_column(z, line, sums[line], squares[line]);
      }
    }
  });
  if (!z.by_rows) return;
  std::fill_n(sums, z.cols(), 0.0);
  std::fill_n(squares, z.cols(), 0.0);
  for (Index chunk = 0; chunk < chunks; ++chunk) {
    for (Index j = 0; j < z.cols(); ++j) {
      sums[j] += partials[2 * chunk * length + j];
      squares[j] += partials[(2 * chunk + 1) * length + j];
    }
  }
}

// Calls task(chunk, first line, end).
template <class Task>
void Products::for_each_chunk(Index vectors, const Task& task) {
  const Index chunks = chunk_count(z_.lines);
  const auto of_chunk = [&](Index chunk) {
    task(chunk, chunk_start(z_.lines, chunk), chunk_start(z_.lines, chunk + 1));
  };
  if (crew_ != nullptr) return crew_->for_each(chunks, of_chunk);
  runner_.for_each(chunks, workers_for(z_.lines, vectors, runner_),
                   [&](Index chunk, int) { of_chunk(chunk); });
}

void Products::add_partials(MatrixView result) const {
  const Index length = padded_length(z_.lines);
  for (Index v = 0; v < result.cols; ++v) {
    double* const total = result.column(v);
    std::fill_n(total, result.rows, 0.0);
    for (Index chunk = 0; chunk < chunk_count(z_.lines); ++chunk) {
      const double* const partial = partials_.data() + (chunk * result.cols + v) * length;
      for (Index i = 0; i < result.rows; ++i) total[i] += partial[i];
    }
    for (Index i = 0; i < result.rows; ++i) total[i] *= entry_factor()[i];
  }
}

void Products::dot_lines(ConstMatrixView directions, MatrixView result) {
  const Index length = padded_length(z_.lines);
  directions_.resize(length * directions.cols);
  for (Index v = 0; v < directions.cols; ++v) {
    for (Index i = 0; i < directions.rows; ++i) {
      directions_[v * length + i] = directions(i, v) * entry_factor()[i];
    }
  }
  for_each_chunk(directions.cols, [&](Index, Index first, Index end) {
    for (Index line = first; line < end; line += kGroup) {
      const Group group(z_, line, end);
      for (Index v = 0; v < directions.cols; ++v) {
        const Scalars dots =
            sweep<true, false>(z_, group, directions_.data() + v * length, {}, {}, nullptr);
        for (Index l = 0; l < group.count; ++l) {
          result(line + l, v) = dots[l] * line_factor()[line + l];
        }
      }
    }
  });
}

void Products::combine_lines(ConstMatrixView multipliers, MatrixView result) {
  const Index length = padded_length(z_.lines);
  const Index vectors = multipliers.cols;
  partials_.resize(chunk_count(z_.lines) * vectors * length);
  for_each_chunk(vectors, [&](Index chunk, Index first, Index end) {
    double* const partial = partials_.data() + chunk * vectors * length;
    std::fill_n(partial, vectors * length, 0.0);
    for (Index line = first; line < end; line += kGroup) {
      const Group group(z_, line, end);
      for (Index v = 0; v < vectors; ++v) {
        Scalars scaled{};
        for (Index l = 0; l < group.count; ++l) {
          scaled[l] = multipliers(line + l, v) * line_factor()[line + l];
        }
        sweep<false, true>(z_, {}, nullptr, group, scaled, partial + v * length);
      }
    }
  });
  add_partials(result);
}

void Products::times(ConstMatrixView right, MatrixView result) {
  z_.by_rows ? dot_lines(right, result) : combine_lines(right, result);
}

void Products::transposed_times(ConstMatrixView right, MatrixView result) {
  z_.by_rows ? combine_lines(right, result) : dot_lines(right, result);
}

void Products::there_and_back(const double* direction, const double* offset, double slope,
                              double* dots, double* combined) {
  const Index length = padded_length(z_.lines);
  directions_.resize(length);
  for (Index i = 0; i < z_.lines.rows; ++i) directions_[i] = direction[i] * entry_factor()[i];
  partials_.resize(chunk_count(z_.lines) * length);
  for_each_chunk(1, [&](Index chunk, Index first, Index end) {
    double* const partial = partials_.data() + chunk * length;
    std::fill_n(partial, length, 0.0);
    Group previous(z_, first, end);
    Scalars multipliers{};
    for (Index line = first; line < end; line += kGroup) {
      const Group group(z_, line, end);
      const Scalars found =
          sweep<true, true>(z_, group, directions_.data(), previous, multipliers, partial);
      multipliers = {};
      for (Index l = 0; l < group.count; ++l) {
        const Index index = line + l;
        dots[index] = found[l] * line_factor()[index];
        const double base = offset != nullptr ? offset[index] : 0;
        multipliers[l] = (base + slope * dots[index]) * line_factor()[index];
      }
      previous = group;
    }
    sweep<false, true>(z_, {}, nullptr, previous, multipliers, partial);
  });
  add_partials({combined, z_.lines.rows, 1, z_.lines.rows});
}

}  // namespace hatmatrix::pls
