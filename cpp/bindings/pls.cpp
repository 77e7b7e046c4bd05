#include "bindings/standardised.hpp"
#include "core/pls/cross_products.hpp"
#include "core/pls/nipals.hpp"
#include "core/simd.hpp"

namespace hatmatrix::bindings::partial_least_squares {

py::tuple column_sums(const StandardisedParts& parts, int threads) {
  const pls::Standardised z = standardised(parts);
  Matrix sums(z.cols());
  Matrix squares(z.cols());
  run(threads, [&, first = sums.mutable_data(), second = squares.mutable_data()](Runner& runner) {
    pls::column_sums(z, first, second, runner);
  });
  return py::make_tuple(sums, squares);
}

Matrix column_lengths(const Matrix& given) {
  const ConstMatrixView matrix = view(given);
  Matrix lengths(matrix.cols);
  double* const out = lengths.mutable_data();
  for (Index j = 0; j < matrix.cols; ++j) out[j] = simd::length(matrix.column(j), matrix.rows);
  return lengths;
}

Matrix multiply(const StandardisedParts& parts, const Matrix& right, bool transposed, int threads) {
  const pls::Standardised z = standardised(parts);
  const ConstMatrixView operand = view(right);
  require(operand.rows == (transposed ? z.rows() : z.cols()), "the shapes do not match");
  Matrix result({transposed ? z.cols() : z.rows(), operand.cols});
  run(threads, [&, out = mutable_view(result)](Runner& runner) {
    pls::Products products(z, runner);
    transposed ? products.transposed_times(operand, out) : products.times(operand, out);
  });
  return result;
}

using RowNumbers = py::array_t<Index, py::array::c_style>;

std::span<const Index> rows_of(const pls::Standardised& z, const RowNumbers& rows) {
  const std::span<const Index> chosen(rows.data(), rows.size());
  require(std::ranges::all_of(chosen, [&](Index row) { return row >= 0 && row < z.rows(); }),
          "a row is out of range");
  return chosen;
}

Matrix row_products(const StandardisedParts& parts, const RowNumbers& rows, int threads) {
  const pls::Standardised z = standardised(parts);
  const std::span<const Index> chosen = rows_of(z, rows);
  Matrix result({rows.size(), rows.size()});
  run(threads, [&, out = mutable_view(result)](Runner& runner) {
    pls::row_products(z, chosen, out, runner);
  });
  return result;
}

Matrix cross_products(const StandardisedParts& parts, const Matrix& y, const RowNumbers& rows,
                      int threads) {
  const pls::Standardised z = standardised(parts);
  const ConstMatrixView responses = view(y);
  const std::span<const Index> chosen = rows_of(z, rows);
  require(responses.rows == rows.size(), "y needs a row for each row that is chosen");
  const Index size = z.cols() + responses.cols + 1;
  Matrix result({size, size});
  run(threads, [&, out = mutable_view(result)](Runner& runner) {
    pls::cross_products(z, responses, chosen, out, runner);
  });
  return result;
}

// Makes room for `count` components, and returns how many extract(components, runner) found.
template <class Extract>
py::tuple extracted(Index width, Index responses, Index count, int threads,
                    const Extract& extract) {
  require(count >= 0, "count must not be negative");
  Matrix x_weights({width, count});
  Matrix y_weights({responses, count});
  Matrix basis({width, count});
  Matrix x_effects({width, count});
  Matrix y_effects({responses, count});
  Matrix lengths(count);
  Matrix rss(responses);
  const pls::Components components{mutable_view(x_weights), mutable_view(y_weights),
                                   mutable_view(basis),     mutable_view(x_effects),
                                   mutable_view(y_effects), lengths.mutable_data(),
                                   rss.mutable_data()};
  const Index found = run(threads, [&](Runner& runner) { return extract(components, runner); });
  return py::make_tuple(found, x_weights, y_weights, basis, x_effects, y_effects, lengths, rss);
}

py::tuple nipals(const StandardisedParts& parts, const Matrix& y, const Matrix& noise, double size,
                 bool independent, Index count, int threads) {
  const pls::Standardised z = standardised(parts);
  const ConstMatrixView responses = view(y);
  require(responses.rows == z.rows() && responses.cols > 0, "y needs a row for each row of x");
  require(noise.size() == z.cols(), "x needs a level of noise for each column");
  const pls::Precision precision{noise.data(), size, independent};
  return extracted(z.cols(), responses.cols, count, threads, [&](const auto& out, Runner& runner) {
    return pls::nipals(z, responses, precision, out, runner);
  });
}

// Only the leading square of `sums` is read, with a row for each of the covariance's.
py::tuple nipals_of_products(const Matrix& sums, const Matrix& gaps, const Matrix& factor,
                             const Matrix& covariance, Index count) {
  const ConstMatrixView all = view(sums);
  const ConstMatrixView start = view(covariance);
  const Index width = start.rows;
  require(width > 0 && start.cols > 0 && all.rows >= width && all.cols >= width &&
              gaps.size() == width && factor.size() == width,
          "the shapes do not match");
  const pls::CrossProducts products{
      {all.data, width, width, all.stride}, gaps.data(), factor.data()};
  return extracted(width, start.cols, count, 1, [&](const auto& out, Runner& runner) {
    return pls::nipals(products, start, out, runner);
  });
}

void bind(py::module_& module) {
  module.def("column_lengths", column_lengths);
  module.def("column_sums", column_sums);
  module.def("cross_products", cross_products);
  module.def("row_products", row_products);
  module.def("nipals_of_products", nipals_of_products);
  module.def("multiply", multiply);
  module.def("nipals", nipals);
}

const Topic topic("pls", bind);

}  // namespace hatmatrix::bindings::partial_least_squares
