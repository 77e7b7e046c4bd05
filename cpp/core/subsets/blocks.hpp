// Products and Cholesky steps on several padded lines at once, which is how a term of many columns
// is handled. They work from registers and copy nothing, since one side is usually only a few
// lines.
#pragma once

#include "core/subsets/padded.hpp"

namespace hatmatrix::subsets {

// How many columns of a wide term are taken at a time.
inline constexpr Index kBatch = 24;

// Lines from some line and place on.
template <class T>
struct Stripe {
  T* data;
  Index stride;

  T* operator[](Index line) const { return data + line * stride; }
  operator Stripe<const T>() const { return {data, stride}; }
};

inline Stripe<double> stripe(Lines& lines, Index line = 0, Index place = 0) {
  return {lines[line] + place, lines.stride()};
}

inline Stripe<const double> stripe(const Lines& lines, Index line = 0, Index place = 0) {
  return {lines[line] + place, lines.stride()};
}

// `count` lines are made from `depth` lines, of this length run on to the end of a vector.
struct Shape {
  Index count;
  Index depth;
  Index length;
};

// targets[i] += sign * the sum over l of factors[l][i] * sources[l]
void add_products(Stripe<double> targets, double sign, Stripe<const double> factors,
                  Stripe<const double> sources, Shape shape);

// products[l][i] = dot(sources[l], others[i])
void cross_products(Stripe<double> products, Stripe<const double> sources,
                    Stripe<const double> others, Shape shape);

// The lines are [A B], of which A is symmetric, `width` square, and read above its diagonal only.
// They become inv(L) [A B], where A = LL'. A line whose squared pivot is at most `negligible`
// becomes zero. Returns the number of others.
Index whiten(Stripe<double> lines, Index width, Index length, double negligible);

}  // namespace hatmatrix::subsets
