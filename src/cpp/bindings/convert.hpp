// Between Python objects and the core's views and matrices. Shapes have been checked in Python.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "bindings/records.hpp"
#include "data/data.hpp"
#include "inference/error_kind.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

using namespace py::literals;

// The last two axes of a NumPy array, a vector as one column, or the Lazy of _input/arrays.py. None
// gives an empty view.
ArrayView view_of(py::handle array);
// The same, with a vector as one row.
ArrayView row_view_of(py::handle array);

// From the records of the same names in _input/.
Data data_from(const py::tuple& data);
ModelArguments model_from(const py::tuple& model);
ErrorRule error_rule_from(const py::tuple& rule);
// These two are defined beside the posterior's functions. The second is a field of Data.
struct ErrorRequest;
struct RowCovariance;
ErrorRequest error_request_from(const py::tuple& rule);
RowCovariance row_covariance_from(const py::tuple& data);

// Uninitialised. pybind11's constructor would allocate shapes and strides.
py::array new_array(py::dtype type, std::span<const Index> shape);
// A read-only float64 array of this shape with a copy of the values.
py::array to_array(const double* values, std::initializer_list<Index> shape);
inline py::array to_array(const Matrix& matrix) {
  return to_array(matrix.data(), {matrix.rows(), matrix.cols()});
}
inline py::array to_array(const Vector& vector) { return to_array(vector.data(), {vector.size()}); }

py::array to_array(const Indices& indices);
// A writable array, which takes over the memory of a large matrix.
py::array adopt(Matrix&& matrix);
inline py::array read_only(py::array array) {
  py::detail::array_proxy(array.ptr())->flags &= ~py::detail::npy_api::NPY_ARRAY_WRITEABLE_;
  return array;
}
// A C-contiguous array of np.intp.
std::span<const Index> indices_of(py::handle array);
inline Matrix matrix_from(py::handle array) { return view_of(array).to_matrix(); }
inline Vector vector_from(py::handle array) { return transpose_of(view_of(array)); }

// A C-contiguous float64 array, as a matrix with one column for each entry of its last axis.
Eigen::Map<Matrix> matrix_map(py::handle array);

// Throws BadInput if rounding to float32 would turn a coefficient into infinity.
void require_single_range(const Solution& solution);

// One count for all targets as an int, which costs a small fit less than an array.
py::object counts_to_object(const Indices& counts);

// A class of _records.py, to call with its fields by name.
py::object record_class(const char* name);
// Called once, at import.
void find_records();

// The Solution of _records.py, with coef as a vector if Y was one.
py::tuple to_record(const Solution& solution, bool vector_target);
py::tuple to_record(Solution&& solution, bool vector_target);
// The same, with a column and a rank flag for every target at every scale.
py::tuple path_to_record(const Solution& path);
inline bool is_vector(py::handle array) {
  return py::reinterpret_borrow<py::array>(array).ndim() == 1;
}

// The PosteriorState of _records.py.
struct Posterior;
py::tuple to_record(Posterior posterior, bool vector_target);

// Called once, at import on any thread.
void find_main_thread();

// Runs `work` with the GIL released. On the main thread, a signal handler's exception stops it.
void run_without_gil(FunctionRef<void()> work);

// Sets what this thread's calls report their stages to, or None, and returns the previous one.
py::object set_progress(py::object follower);

template <class Work>
auto without_gil(const Work& work) {
  if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
    run_without_gil(work);
  } else {
    std::optional<std::invoke_result_t<Work>> result;
    run_without_gil([&] { result.emplace(work()); });
    return std::move(*result);
  }
}

// Returns fit(data, model), run with the GIL released.
template <class Fit>
auto fit_without_gil(const py::tuple& rows, const py::tuple& model, const Fit& fit) {
  const Data data = data_from(rows);
  const ModelArguments arguments = model_from(model);
  return without_gil(
      [&] { return fit(data, Model(arguments, data.n_features(), data.n_targets())); });
}

}  // namespace ridgekit
