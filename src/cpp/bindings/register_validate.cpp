#include "bindings/register.hpp"
#include "gram/data_rows.hpp"
#include "gram/moments.hpp"
#include "gram/subset.hpp"
#include "solve/observed.hpp"
#include "validate/folds.hpp"
#include "validate/leave_one_out.hpp"

namespace ridgekit {
namespace {

// (squares, weights, rank_deficient, method), with a row for each split.
py::tuple sums_to_tuple(const std::vector<HeldOut>& splits) {
  Matrix squares(std::ssize(splits), splits[0].squares.size()),
      weights(squares.rows(), splits[0].weights.size());
  unsigned methods = 0;
  for (Index i = 0; i < squares.rows(); ++i) {
    methods |= splits[i].methods;
    squares.row(i) = splits[i].squares;
    weights.row(i) = splits[i].weights;
  }
  return py::make_tuple(to_array(squares), to_array(weights),
                        std::ranges::any_of(splits, &HeldOut::is_rank_deficient),
                        method_name(methods));
}

}  // namespace

void register_validate(py::module_& module) {
  module.def("leave_one_out", [](const py::tuple& rows, const py::tuple& model, py::handle alphas,
                                 py::handle out) {
    const Vector scales = read_alphas(row_view_of(alphas), "alphas");
    auto errors = out.is_none() ? Eigen::Map<Matrix>(nullptr, 0, 0) : matrix_map(out);
    return sums_to_tuple({fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
      return leave_one_out(data, checked, scales, errors);
    })});
  });
  module.def("usable_counts", [](const py::tuple& rows, const py::tuple& model) {
    return to_array(fit_without_gil(rows, model, [](const Data& data, const Model& checked) {
      return usable_counts(data, checked);
    }));
  });
  module.def("target_squares", [](const py::tuple& rows, py::handle picks) {
    Data data = data_from(rows);
    data.x = data.x.block(0, 0, data.x.rows, 0);
    return to_array(Vector(
        summarise(DataRows(Subset::of_rows(data, indices_of(picks)).data), true, Extent::none)
            .centred_squares()
            .head(data.n_targets())));
  });
  module.def("validate_splits", [](const py::tuple& rows, const py::tuple& model, py::handle alphas,
                                   const py::list& pairs) {
    const Vector scales = read_alphas(row_view_of(alphas), "alphas");
    std::vector<Split> splits;
    for (const py::handle pair : pairs)
      splits.push_back({indices_of(pair[py::int_(0)]), indices_of(pair[py::int_(1)])});
    return sums_to_tuple(fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
      return validate_splits(data, checked, scales, splits);
    }));
  });
}

}  // namespace ridgekit
