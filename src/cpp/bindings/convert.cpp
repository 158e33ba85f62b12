#include "bindings/convert.hpp"

#include <pthread.h>

#include <bit>

#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

ScalarType scalar_type(const py::dtype& dtype) {
  using enum ScalarType;
  // Other packages add types of these kinds and sizes, such as 8-bit floats.
  constexpr int kLastBuiltIn = 23;
  if (dtype.num() < 0 || dtype.num() > kLastBuiltIn)
    throw py::type_error("the core cannot read arrays of this type");
  const int size = std::countr_zero(static_cast<unsigned>(dtype.itemsize()));
  if (dtype.kind() == 'f' && size <= 3) return std::array{float16, float32, float64}[size - 1];
  if (dtype.kind() == 'i') return std::array{int8, int16, int32, int64}[size];
  if (dtype.kind() == 'u') return std::array{uint8, uint16, uint32, uint64}[size];
  if (dtype.kind() == 'b') return boolean;
  throw py::type_error("the core cannot read arrays of this type");
}

// Only this thread runs signal handlers. The others never take the GIL in the middle of a call: at
// shutdown that would end them while workers still use their stack.
thread_local bool is_main_thread = false;

// What this thread's progress is reported to, if anything: follow(stage, share done).
thread_local py::handle follow;

void poll_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  if (!follow) return;
  const Stage* const stage = Stage::outermost();
  follow(stage ? stage->name() : "fitting", stage ? stage->share_done() : kNaN);
}

// Below this many values, a copy costs less than handing over the memory.
constexpr Index kLeastAdopted = 1 << 12;

RecordType solution_type("ridgekit._records", "Solution",
                         "coef intercept rank_deficient method n_samples is_converged");

// Fits in a loop mostly take the same steps, so the last text is kept.
py::object method_text(unsigned methods) {
  static unsigned last = 0;
  static py::handle text;
  if (!text || methods != last) {
    std::exchange(text, py::str(method_name(methods)).release()).dec_ref();
    last = methods;
  }
  return py::reinterpret_borrow<py::object>(text);
}

py::tuple solution_record(const Solution& solution, py::handle coef, py::handle rank_deficient) {
  return solution_type({coef, to_array(solution.intercept), rank_deficient,
                        method_text(solution.methods), counts_to_object(solution.n_samples),
                        py::bool_(!(solution.methods & kUnconverged))});
}

py::array copied(const double* values, std::initializer_list<Index> shape) {
  py::array array = new_array(py::dtype::of<double>(), shape);
  std::copy_n(values, array.size(), static_cast<double*>(array.mutable_data()));
  return array;
}

}  // namespace

py::object record_class(const char* name) {
  return py::module_::import("ridgekit._records").attr(name);
}

void find_records() { solution_type.find(); }

void find_main_thread() {
  // Pending calls run on the main thread. `threading` cannot name it once gevent has patched it.
  Py_AddPendingCall(
      [](void*) {
        is_main_thread = true;
        return 0;
      },
      nullptr);
  // The thread that forks becomes the child's main thread.
  pthread_atfork(nullptr, nullptr, [] { is_main_thread = true; });
}

ArrayView view_of(py::handle object) {
  ArrayView view;
  if (object.is_none()) return view;
  if (!py::isinstance<py::array>(object)) {
    view = object.attr("native"_name).cast<const LazyMatrix&>();
    view.type = scalar_type(object.attr("dtype"_name));
    return view;
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  const py::dtype dtype = array.dtype();
  const Index first_axis = std::max<Index>(array.ndim() - 2, 0);
  view.data = static_cast<const char*>(array.data());
  view.type = scalar_type(dtype);
  view.byte_swapped = dtype.byteorder() == (std::endian::native == std::endian::little ? '>' : '<');
  view.rows = array.shape()[first_axis];
  view.row_stride = array.strides()[first_axis];
  view.cols = array.ndim() > 1 ? array.shape()[first_axis + 1] : 1;
  view.col_stride = array.ndim() > 1 ? array.strides()[first_axis + 1] : dtype.itemsize();
  return view;
}

ArrayView row_view_of(py::handle object) {
  const ArrayView view = view_of(object);
  return !view.empty() && is_vector(object) ? view.transposed() : view;
}

Data data_from(const py::tuple& data) {
  Data result{view_of(data.attr("x"_name)),
              view_of(data.attr("y"_name)),
              view_of(data.attr("weights"_name)),
              {},
              data.attr("omit_nan"_name).cast<bool>()};
  if (const py::object row_noise = data.attr("row_noise"_name); !row_noise.is_none()) {
    const auto noise = py::reinterpret_borrow<py::array>(row_noise);
    ArrayView top_rows = view_of(noise);
    result.noise.row_step = top_rows.row_stride;
    top_rows.rows = noise.shape(noise.ndim() - 3);
    top_rows.row_stride = noise.strides(noise.ndim() - 3);
    result.noise.top_rows = top_rows;
  }
  return result;
}

ModelArguments model_from(const py::tuple& model) {
  return {row_view_of(model.attr("alpha"_name)),
          row_view_of(model.attr("noise"_name)),
          view_of(model.attr("prior_mean"_name)),
          row_view_of(model.attr("prior_precision"_name)),
          row_view_of(model.attr("prior_target_precision"_name)),
          model.attr("noise_is_covariance"_name).cast<bool>(),
          model.attr("fit_intercept"_name).cast<bool>()};
}

ErrorRule error_rule_from(const py::tuple& rule) {
  return {static_cast<ErrorKind>(rule.attr("kind"_name).cast<int>()),
          rule.attr("lags"_name).cast<Index>()};
}

py::array new_array(py::dtype type, std::span<const Index> shape) {
  const auto& numpy = py::detail::npy_api::get();
  auto array = py::reinterpret_steal<py::array>(
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, type.release().ptr(), int(shape.size()),
                                  shape.data(), nullptr, nullptr, 0, nullptr));
  if (!array) throw py::error_already_set();
  return array;
}

py::array to_array(const double* values, std::initializer_list<Index> shape) {
  return read_only(copied(values, shape));
}

Eigen::Map<Matrix> matrix_map(py::handle object) {
  auto array = py::reinterpret_borrow<py::array>(object);
  const Index cols = array.shape(array.ndim() - 1);
  return {static_cast<double*>(const_cast<void*>(array.data())), cols ? array.size() / cols : 0,
          cols};
}

void require_single_range(const Solution& solution) {
  constexpr double kGreatest = std::numeric_limits<float>::max();
  const auto overflows = [](const auto& values) {
    return values.size() &&
           values.cwiseAbs().template maxCoeff<Eigen::PropagateNumbers>() > kGreatest;
  };
  if (overflows(solution.coef) || overflows(solution.intercept))
    throw BadInput("the coefficients are too large for float32, the type of X; pass X as float64");
}

py::object counts_to_object(const Indices& counts) {
  if (counts.size() == 1) return py::int_(counts[0]);
  return to_array(counts);
}

py::tuple to_record(const Solution& solution, bool vector_target) {
  return solution_record(solution,
                         vector_target ? to_array(solution.coef.data(), {solution.coef.size()})
                                       : to_array(solution.coef),
                         py::bool_(solution.any_rank_deficient()));
}

py::tuple to_record(Solution&& solution, bool vector_target) {
  if (vector_target || solution.coef.size() < kLeastAdopted)
    return to_record(solution, vector_target);
  const py::array coef = read_only(adopt(std::move(solution.coef)));
  return solution_record(solution, coef, py::bool_(solution.any_rank_deficient()));
}

void run_without_gil(FunctionRef<void()> work) {
  // Not a scope guard: at shutdown, taking the GIL ends a daemon thread, which a destructor cannot
  // do.
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    const InterruptScope interruptible(is_main_thread ? poll_signals : nullptr);
    work();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (follow) follow(py::none(), kNaN);
  if (error) std::rethrow_exception(error);
}

py::object set_progress(py::object follower) {
  const py::handle outer =
      std::exchange(follow, follower.is_none() ? py::handle() : follower.release());
  return outer ? py::reinterpret_steal<py::object>(outer) : py::none();
}

py::array to_array(const Indices& indices) {
  const Index size = std::ssize(indices);
  py::array array = new_array(py::dtype::of<Index>(), std::span(&size, 1));
  std::ranges::copy(indices, static_cast<Index*>(array.mutable_data()));
  return array;
}

std::span<const Index> indices_of(py::handle object) {
  const auto array = py::reinterpret_borrow<py::array>(object);
  return {static_cast<const Index*>(array.data()), static_cast<size_t>(array.size())};
}

py::tuple path_to_record(const Solution& path) {
  return solution_record(
      path, to_array(path.coef),
      to_array(Indices(path.is_rank_deficient.begin(), path.is_rank_deficient.end())));
}

py::array adopt(Matrix&& matrix) {
  if (matrix.size() < kLeastAdopted) return copied(matrix.data(), {matrix.rows(), matrix.cols()});
  auto* const owned = new Matrix(std::move(matrix));
  const py::capsule owner(owned, [](void* pointer) { delete static_cast<Matrix*>(pointer); });
  return py::array_t<double>({owned->rows(), owned->cols()}, owned->data(), owner);
}

}  // namespace ridgekit
