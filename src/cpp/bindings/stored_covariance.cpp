#include "bindings/stored_covariance.hpp"

#include <cstring>

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

py::dtype dtype_of(const ArrayView& array) {
  if (array.type == ScalarType::float64 && !array.byte_swapped) return py::dtype::of<double>();
  // In the order of ScalarType.
  constexpr const char* kCodes[] = {"f8", "f4", "f2", "i8", "i4", "i2",
                                    "i1", "u8", "u4", "u2", "u1", "?"};
  const py::dtype dtype(kCodes[static_cast<int>(array.type)]);
  return array.byte_swapped ? py::dtype(dtype.attr("newbyteorder")()) : dtype;
}

// In its own type and order, and on all threads, since this is a good share of a fit's time.
py::array copy_of_dense(const ArrayView& x) {
  if (!x.lies_by_rows()) return copy_of_dense(x.transposed()).attr("T");
  py::array copy = new_array(dtype_of(x), std::array{x.rows, x.cols});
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
  if (x.is_sparse()) {
    const auto [entries, is_by_rows] = x.entries().as_given();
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

// Each record lists its fields once, for both directions.
template <class Record, class Type>
concept Is = std::is_same_v<std::remove_const_t<Record>, Type>;

void for_each_field(Is<DualCovariance> auto& dual, auto visit) {
  visit("samples", dual.samples);
  visit("free_features", dual.free_features);
  visit("origin", dual.origin);
  visit("scales", dual.scales);
  visit("root_weights", dual.root_weights);
  visit("root", dual.root);
  visit("variances", dual.variances);
  visit("shifts", dual.shifts);
  visit("amplification", dual.amplification);
  visit("regressions", dual.regressions);
  visit("regression_weights", dual.regression_weights);
}

void for_each_field(Is<CovariancePart> auto& part, auto visit) {
  visit("columns", part.columns);
  visit("origin", part.origin);
  visit("root", part.root);
  visit("variances", part.variances);
  visit("null", part.null);
  visit("of_data", part.of_data);
  visit("of_prior", part.of_prior);
  visit("dual", part.dual);
  visit("diagonal", part.diagonal);
  visit("offset", part.offset);
  visit("removed", part.removed);
}

void for_each_field(Is<UnseenDirections> auto& unseen, auto visit) {
  visit("origin", unseen.origin);
  visit("scales", unseen.scales);
  visit("basis", unseen.basis);
  visit("variances", unseen.variances);
}

void for_each_field(Is<LevelSums> auto& levels, auto visit) {
  visit("squares", levels.squares);
  visit("starts", levels.starts);
  visit("features", levels.features);
  visit("values", levels.values);
  visit("weights", levels.weights);
}

void for_each_field(Is<Sandwich> auto& sandwich, auto visit) {
  visit("column", sandwich.column);
  visit("origin", sandwich.origin);
  visit("root", sandwich.root);
  visit("weights", sandwich.weights);
  visit("partner", sandwich.partner);
  visit("levels", sandwich.levels);
  visit("subtracts", sandwich.subtracts);
}

void for_each_field(Is<ScoreTerm> auto& term, auto visit) {
  visit("weight", term.weight);
  visit("lags", term.lags);
  visit("clusters", term.clusters);
  visit("n_clusters", term.n_clusters);
}

void for_each_field(Is<DualSandwich> auto& sandwich, auto visit) {
  visit("residuals", sandwich.residuals);
  visit("terms", sandwich.terms);
}

void for_each_field(Is<RobustCovariance> auto& robust, auto visit) {
  visit("sandwiches", robust.sandwiches);
  visit("of_duals", robust.of_duals);
}

void for_each_field(Is<Covariance> auto& covariance, auto visit) {
  visit("parts", covariance.parts);
  visit("unseen", covariance.unseen);
  visit("scales", covariance.scales);
  visit("mixing", covariance.mixing);
  visit("link", covariance.link);
  visit("noise_covariance", covariance.noise_covariance);
  visit("shifts", covariance.shifts);
  visit("places", covariance.places);
  visit("n_targets", covariance.n_targets);
  visit("robust", covariance.robust);
}

template <class Value>
concept IsArray = Is<Value, Matrix> || Is<Value, Vector> || Is<Value, Indices>;
template <class Value>
concept IsOptional = requires(const Value& value) { value.has_value(); };

// A field that is as a new record has it is left out.
template <class Value>
py::object to_plain(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return py::int_(static_cast<int>(value));
  } else if constexpr (std::is_arithmetic_v<Value>) {
    return py::cast(value);
  } else if constexpr (std::is_same_v<Value, std::vector<double>>) {
    return to_array(value.data(), {std::ssize(value)});
  } else if constexpr (IsArray<Value>) {
    // The shape of a matrix without rows or columns still matters.
    if constexpr (std::is_same_v<Value, Matrix>) {
      if (value.rows() + value.cols() > 0) return to_array(value);
    }
    return value.size() ? py::object(to_array(value)) : py::none();
  } else if constexpr (IsOptional<Value>) {
    return value ? to_plain(*value) : py::none();
  } else if constexpr (std::ranges::range<Value>) {
    py::list items;
    for (const auto& item : value) items.append(to_plain(item));
    return items;
  } else {
    py::dict fields;
    for_each_field(value, [&](const char* name, const auto& field) {
      if (const py::object plain = to_plain(field); !plain.is_none()) fields[name] = plain;
    });
    return fields;
  }
}

template <class Value>
void from_plain(py::handle plain, Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    value = static_cast<Value>(plain.cast<int>());
  } else if constexpr (std::is_arithmetic_v<Value>) {
    value = plain.cast<Value>();
  } else if constexpr (std::is_same_v<Value, Matrix>) {
    value = matrix_from(plain);
  } else if constexpr (std::is_same_v<Value, Vector>) {
    value = vector_from(plain);
  } else if constexpr (std::is_same_v<Value, Indices>) {
    value = indices_from(plain);
  } else if constexpr (std::is_same_v<Value, std::vector<double>>) {
    const Vector values = vector_from(plain);
    value.assign(values.data(), values.data() + values.size());
  } else if constexpr (IsOptional<Value>) {
    from_plain(plain, value.emplace());
  } else if constexpr (std::ranges::range<Value>) {
    for (const py::handle item : plain) from_plain(item, value.emplace_back());
  } else {
    for_each_field(value, [&](const char* name, auto& field) {
      if (PyObject* const found = PyDict_GetItemString(plain.ptr(), name)) from_plain(found, field);
    });
  }
}

}  // namespace

StoredCovariance::StoredCovariance(Covariance&& covariance) : covariance_(std::move(covariance)) {
  if (!covariance_.is_dual()) return;
  // The parts share one X, unless each has whitened its own.
  py::list designs;
  for (size_t i = 0; i < covariance_.parts.size(); ++i) {
    const ArrayView& x = covariance_.parts[i].dual->x;
    const ArrayView* const earlier = i > 0 ? &covariance_.parts[i - 1].dual->x : nullptr;
    const bool is_shared = earlier && earlier->data == x.data && earlier->lazy == x.lazy;
    designs.append(is_shared ? py::object(designs[i - 1]) : copy_of(x));
  }
  covariance_.owners.clear();
  refer_to(designs);
}

StoredCovariance::StoredCovariance(const py::dict& plain) {
  from_plain(plain, covariance_);
  covariance_.n_features = covariance_.parts[0].origin.size();
  if (covariance_.is_dual()) refer_to(plain["designs"]);
}

py::dict StoredCovariance::as_plain() const {
  const py::dict plain = to_plain(covariance_);
  if (designs_) plain["designs"] = designs_;
  return plain;
}

void StoredCovariance::refer_to(const py::list& designs) {
  designs_ = designs;
  for (size_t i = 0; i < designs.size(); ++i) {
    ArrayView& x = covariance_.parts[i].dual->x;
    if (i > 0 && designs[i].is(designs[i - 1])) {
      x = covariance_.parts[i - 1].dual->x;
    } else if (py::isinstance<py::dict>(designs[i])) {
      std::shared_ptr<const SparseMatrix> sparse = sparse_from(designs[i]);
      x = *sparse;
      covariance_.owners.push_back(std::move(sparse));
    } else {
      x = view_of(designs[i]);
    }
    covariance_.n_features = x.cols;
  }
}

}  // namespace ridgekit
