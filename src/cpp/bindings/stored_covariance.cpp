#include "bindings/stored_covariance.hpp"

#include <cstring>

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

py::dtype dtype_of(const ArrayView& array) {
  // In the order of ScalarType.
  constexpr const char* kCodes[] = {"f8", "f4", "f2", "i8", "i4", "i2",
                                    "i1", "u8", "u4", "u2", "u1", "?"};
  const py::dtype dtype(kCodes[static_cast<int>(array.type)]);
  return array.byte_swapped ? py::dtype(dtype.attr("newbyteorder")()) : dtype;
}

// In its own type and order, and on all threads, since this is a good share of a fit's time.
py::array copy_of_dense(const ArrayView& x) {
  if (!x.lies_by_rows()) return copy_of_dense(x.transposed()).attr("T");
  py::array copy(dtype_of(x), {x.rows, x.cols});
  const Index size = copy.itemsize(), run = x.col_stride == size ? x.cols : 1;
  char* const out = static_cast<char*>(copy.mutable_data());
  without_gil([&] {
    parallel_ranges(
        x.rows, 1, threads_for(8.0 * x.rows * x.cols), [&](Index, Index begin, Index end) {
          for (Index i = begin; i < end; ++i) {
            check_interrupt();
            for (Index j = 0; j < x.cols; j += run)
              std::memcpy(out + (i * x.cols + j) * size, x.block(i, j, 1, run).data, run * size);
          }
        });
  });
  return copy;
}

py::object copy_of(const ArrayView& x) {
  if (const SparseMatrix* sparse = sparse_of(x)) {
    const auto [entries, is_by_rows] = sparse->as_given();
    return py::dict("n_rows"_a = x.rows, "n_columns"_a = x.cols, "is_by_rows"_a = is_by_rows,
                    "starts"_a = to_array(entries.starts),
                    "indices"_a = py::array_t<std::int32_t>(entries.size(), entries.indices),
                    "values"_a = to_array(entries.values, {entries.size()}));
  }
  require_memory(double(x.rows) * x.cols * (x.lazy ? 1 : dtype_of(x).itemsize() / 8.0),
                 "the copy of X that a wide posterior keeps", "use solve, which keeps none");
  return x.lazy ? adopt(without_gil([&] { return x.to_matrix(); })) : copy_of_dense(x);
}

Indices indices_from(py::handle array) {
  const auto indices = indices_of(array);
  return {indices.begin(), indices.end()};
}

std::unique_ptr<SparseMatrix> sparse_from(const py::dict& stored) {
  Compressed entries;
  entries.starts = indices_from(stored["starts"]);
  entries.indices = static_cast<const std::int32_t*>(py::array(stored["indices"]).data());
  entries.values = static_cast<const double*>(py::array(stored["values"]).data());
  return std::make_unique<SparseMatrix>(stored["n_rows"].cast<Index>(),
                                        stored["n_columns"].cast<Index>(), std::move(entries),
                                        stored["is_by_rows"].cast<bool>());
}

py::dict to_dict(const DualCovariance& dual) {
  return py::dict(
      "samples"_a = to_array(dual.samples), "free_features"_a = to_array(dual.free_features),
      "origin"_a = to_array(dual.origin), "scales"_a = to_array(dual.scales),
      "root_weights"_a = to_array(dual.root_weights), "root"_a = to_array(dual.root),
      "variances"_a = to_array(dual.variances), "shifts"_a = to_array(dual.shifts),
      "amplification"_a = dual.amplification, "regressions"_a = to_array(dual.regressions));
}

DualCovariance dual_from(const py::dict& stored, const ArrayView& x) {
  return {.x = x,
          .samples = indices_from(stored["samples"]),
          .free_features = indices_from(stored["free_features"]),
          .origin = vector_from(stored["origin"]),
          .scales = vector_from(stored["scales"]),
          .root_weights = vector_from(stored["root_weights"]),
          .root = matrix_from(stored["root"]),
          .variances = matrix_from(stored["variances"]),
          .shifts = vector_from(stored["shifts"]),
          .amplification = stored["amplification"].cast<double>(),
          .regressions = matrix_from(stored["regressions"])};
}

}  // namespace

py::dict to_dict(const Covariance& covariance) {
  py::list parts;
  for (const CovariancePart& part : covariance.parts)
    parts.append(py::make_tuple(to_array(part.columns), to_array(part.origin), to_array(part.root),
                                to_array(part.variances), to_array(part.null),
                                to_array(part.of_data), to_array(part.of_prior),
                                to_array(part.diagonal), to_array(part.offset)));
  py::list duals;
  for (const CovariancePart& part : covariance.parts)
    if (part.dual) duals.append(to_dict(*part.dual));
  const py::object x = covariance.is_dual() ? copy_of(covariance.parts[0].dual->x) : py::none();
  py::object unseen = py::none();
  if (const auto& directions = covariance.unseen)
    unseen = py::make_tuple(to_array(directions->origin), to_array(directions->scales),
                            to_array(directions->basis), to_array(directions->variances));
  return py::dict("parts"_a = parts, "duals"_a = duals, "x"_a = x, "unseen"_a = unseen,
                  "scales"_a = to_array(covariance.scales),
                  "mixing"_a = to_array(covariance.mixing),
                  "link"_a = static_cast<int>(covariance.link),
                  "noise_covariance"_a = to_array(covariance.noise_covariance),
                  "shifts"_a = to_array(covariance.shifts),
                  "places"_a = to_array(covariance.places), "n_targets"_a = covariance.n_targets);
}

StoredCovariance::StoredCovariance(const py::dict& state) {
  covariance = {0,
                {},
                {},
                vector_from(state["scales"]),
                matrix_from(state["mixing"]),
                static_cast<Covariance::Link>(state["link"].cast<int>()),
                matrix_from(state["noise_covariance"]),
                vector_from(state["shifts"]),
                indices_from(state["places"]),
                state["n_targets"].cast<Index>()};
  for (const py::handle item : state["parts"]) {
    const auto part = item.cast<py::tuple>();
    covariance.parts.push_back({indices_from(part[0]), vector_from(part[1]), matrix_from(part[2]),
                                matrix_from(part[3]), matrix_from(part[4]), matrix_from(part[5]),
                                matrix_from(part[6])});
    if (part.size() == 7) continue;
    covariance.parts.back().diagonal = vector_from(part[7]);
    covariance.parts.back().offset = vector_from(part[8]);
  }
  covariance.n_features = covariance.parts[0].origin.size();
  if (!state["unseen"].is_none()) {
    const py::tuple unseen = state["unseen"];
    covariance.unseen = {vector_from(unseen[0]), vector_from(unseen[1]), matrix_from(unseen[2]),
                         vector_from(unseen[3])};
  }
  const py::object stored = state["x"];
  if (stored.is_none()) return;
  if (py::isinstance<py::dict>(stored)) sparse_ = sparse_from(stored);
  const ArrayView x = sparse_ ? ArrayView(*sparse_) : view_of(stored);
  const py::list duals = state["duals"];
  for (size_t i = 0; i < duals.size(); ++i) covariance.parts[i].dual = dual_from(duals[i], x);
  covariance.n_features = x.cols;
}

}  // namespace ridgekit
