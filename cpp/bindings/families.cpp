#include "core/likelihood/families.hpp"

#include "bindings/convert.hpp"

namespace hatmatrix::bindings::family_functions {

using families::Values;

// The function of a family and tiles of the vectors, for all their rows.
template <class Function, class... Others>
Matrix by_tile(const families::Key& key, Function function, const Matrix& first,
               const Others&... others) {
  const Index rows = first.size();
  require(((others.size() == rows) && ...), "expected a value for each row");
  const families::Family chosen = families::named(key);
  Matrix result(rows);
  double* const out = result.mutable_data();
  run(1, [&](Runner&) {
    for (Index start = 0; start < rows; start += kTileRows) {
      const Index count = std::min<Index>(kTileRows, rows - start);
      // Padded, since Eigen's scalar tail rounds otherwise and equal rows must get equal values.
      const auto tile = [&](const Matrix& vector) {
        Values values = Values::Zero(kTileRows);
        std::copy_n(vector.data() + start, count, values.data());
        return values;
      };
      const Values values = std::visit(
          [&](const auto& family) -> Values {
            return function(family, tile(first), tile(others)...);
          },
          chosen);
      std::copy_n(values.data(), count, out + start);
    }
  });
  return result;
}

void bind(py::module_& module) {
  const auto of_one = [&](const char* title, auto function) {
    module.def(title, [function](const families::Key& key, const Matrix& values) {
      return by_tile(key, function, values);
    });
  };
  const auto of_two = [&](const char* title, auto function) {
    module.def(title, [function](const families::Key& key, const Matrix& y, const Matrix& eta) {
      return by_tile(key, function, y, eta);
    });
  };
  using In = const Values&;
  of_one("link", [](auto family, In mean) { return family.link(mean); });
  of_one("variance", [](auto family, In mean) { return family.variance(mean); });
  of_one("mean", [](auto family, In eta) { return family.curve(eta).mean; });
  of_one("slope", [](auto family, In eta) { return family.curve(eta).slope; });
  of_one("bend", [](auto family, In eta) { return family.curve(eta).bend; });
  of_one("least_loss", [](auto family, In y) { return family.least_loss(y); });
  of_two("loss", [](auto family, In y, In eta) { return family.terms(y, eta).loss; });
  of_two("score", [](auto family, In y, In eta) { return family.terms(y, eta).score; });
  of_two("information", [](auto family, In y, In eta) { return family.terms(y, eta).information; });
}

const Topic topic("families", bind);

}  // namespace hatmatrix::bindings::family_functions
