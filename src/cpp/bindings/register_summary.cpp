// An accumulator's stream of rows, which is stored as the fields of the State of _storage.py.
#include "bindings/plain_arrays.hpp"
#include "bindings/register.hpp"
#include "inference/posterior.hpp"
#include "runtime/errors.hpp"
#include "summary/row_queue.hpp"
#include "system/solve.hpp"
#include "system/stream.hpp"

namespace ridgekit {
namespace {

constexpr std::pair<const char*, Vector Moments::*> kStateVectors[] = {
    {"mean", &Moments::origin},
    {"mean_remainder", &Moments::offset},
    {"centred_squares", &Moments::summed_squares},
    {"raw_squares", &Moments::raw_squares}};

// Its shapes have been checked in Python.
Stream stream_from(py::handle state) {
  Moments moments = moments_of_no_rows(state.attr("n_features").cast<Index>(),
                                       state.attr("n_targets").cast<Index>());
  moments.n_samples = state.attr("n_samples").cast<Index>();
  moments.total_weight = state.attr("total_weight").cast<double>();
  for (const auto& [name, field] : kStateVectors)
    view_of(state.attr(name)).copy_to((moments.*field).data(), 1);
  const SummaryView view{moments, view_of(state.attr("factor"))};
  return Stream(StreamSummary(view),
                {state.attr("log_weights").cast<double>(), state.attr("has_decayed").cast<bool>()});
}

py::dict state_of(const Stream& stream) {
  const Moments& moments = stream.moments();
  py::dict state("n_features"_a = moments.n_features, "n_targets"_a = moments.n_targets,
                 "n_samples"_a = moments.n_samples, "total_weight"_a = moments.total_weight,
                 "log_weights"_a = stream.weights().log_sum);
  for (const auto& [name, field] : kStateVectors)
    state[name] = to_array((moments.*field).data(), {moments.n_features + moments.n_targets});
  state["factor"] = adopt(without_gil([&] { return stream.view().whole_factor(); }));
  if (stream.weights().has_decayed) state["has_decayed"] = true;
  return state;
}

template <class Fit>
auto fit_stream(const Stream& stream, const py::tuple& model, bool is_single, const Fit& fit) {
  const Moments& moments = stream.moments();
  const ModelArguments arguments = model_from(model);
  if (moments.n_samples == 0) throw NoData();
  return without_gil([&] {
    return fit(stream.view(is_single).summary(arguments.fit_intercept),
               Model(arguments, moments.n_features, moments.n_targets));
  });
}

Stream with_rows(const Stream& stream, const Data& data) {
  return without_gil([&] { return stream.with_rows(data); });
}

// Empty unless the arrays are plain, and leave the layout of the rows so far as it is.
std::optional<Data> plain_rows_like(py::handle x, py::handle y, py::handle weights,
                                    bool is_vector_target, bool is_single) {
  auto data = plain_data(x, y, weights);
  if (data &&
      ((is_vector_target && !is_vector(y)) || (is_single && data->x.type != ScalarType::float32)))
    data.reset();
  return data;
}

}  // namespace

void register_summary(py::module_& module) {
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<Stream> streams(module, "Stream", py::module_local());
  py::class_<RowQueue>(module, "RowQueue", py::module_local())
      .def(py::init([](const Stream& stream) { return RowQueue(stream.moments()); }))
      .def("__len__", &RowQueue::size)
      .def("n_samples", &RowQueue::n_samples)
      .def("push",
           [](RowQueue& queue, const py::tuple& rows) { return queue.push(data_from(rows)); })
      .def("push_plain", [](RowQueue& queue, py::handle x, py::handle y, py::handle weights,
                            bool is_vector_target, bool is_single) {
        const auto data = plain_rows_like(x, y, weights, is_vector_target, is_single);
        return data && queue.push(*data);
      });
  streams.def(py::init([](Index p, Index k) { return Stream(StreamSummary(p, k)); }))
      .def("state", state_of)
      .def("n_features", [](const Stream& stream) { return stream.moments().n_features; })
      .def("n_targets", [](const Stream& stream) { return stream.moments().n_targets; })
      .def("n_samples", [](const Stream& stream) { return stream.moments().n_samples; })
      .def("with_queue", [](const Stream& stream,
                            const RowQueue& queue) { return with_rows(stream, queue.rows()); })
      .def("merged",
           [](const Stream& stream, const Stream& other) {
             return without_gil([&] { return stream.merged(other); });
           })
      .def("decayed",
           [](const Stream& stream, double factor) {
             return without_gil([&] { return stream.decayed(factor); });
           })
      .def("fitted",
           [](const Stream& stream, const py::tuple& model, bool is_single) {
             return without_gil([&, arguments = model_from(model)] {
               return stream.fitted(arguments, is_single);
             });
           })
      .def("refitted_with_plain",
           [](const Stream& stream, py::handle x, py::handle y, py::handle weights,
              bool is_vector_target, bool is_single) -> py::object {
             const auto data = plain_rows_like(x, y, weights, is_vector_target, is_single);
             if (!data || !stream.has_model() || data->x.cols != stream.moments().n_features ||
                 data->y.cols != stream.moments().n_targets)
               return py::none();
             return py::cast(without_gil([&] { return stream.refitted_with(*data, is_single); }));
           })
      .def("share", &Stream::share)
      .def("solution", [](const Stream& stream, bool vector_target, bool is_single) {
        if (is_single) require_single_range(stream.solution());
        return to_record(stream.solution(), vector_target);
      });
  module.def("stream_from", stream_from);
  module.def("add_rows", [](const Stream& stream, const py::tuple& rows) {
    return with_rows(stream, data_from(rows));
  });
  module.def("path_of_stream",
             [](const Stream& stream, const py::tuple& model, py::handle alphas, bool is_single) {
               const Vector scales = read_alphas(row_view_of(alphas), "alphas");
               return path_to_record(
                   fit_stream(stream, model, is_single, [&](Summary summary, const Model& checked) {
                     Solution path = solve(std::move(summary), checked, scales);
                     if (is_single) require_single_range(path);
                     return path;
                   }));
             });
  module.def("posterior_of_stream", [](const Stream& stream, const py::tuple& model,
                                       bool vector_target, bool is_single) {
    const auto fit = [weights = stream.weights()](Summary summary, const Model& checked) {
      if (weights.has_decayed && !checked.has_noise())
        throw BadInput(
            "after decay the noise cannot be estimated, since the weights no longer count rows; "
            "give noise_precision or noise_covariance");
      return posterior(std::move(summary), checked, weights.log_sum, NoiseCorrelation::wanted);
    };
    return to_record(fit_stream(stream, model, is_single, fit), vector_target);
  });
}

}  // namespace ridgekit
