#include "bindings/register.hpp"
#include "gram/summary.hpp"
#include "posterior/posterior.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

// The State of _storage.py, whose shapes have been checked in Python.
struct State {
  explicit State(const py::tuple& state)
      : summary(state[0].cast<Index>(), state[1].cast<Index>()),
        log_weights(state[4].cast<double>()) {
    Moments& moments = summary.moments;
    moments.n_samples = state[2].cast<Index>();
    moments.total_weight = state[3].cast<double>();
    size_t field = 5;
    for (Vector* vector :
         {&moments.origin, &moments.offset, &moments.summed_squares, &moments.raw_squares})
      view_of(state[field++]).copy_to(vector->data(), 1);
    view_of(state[field]).copy_to(summary.r.data(), summary.r.cols());
  }

  py::tuple to_python() const { return to_tuple(summary, log_weights); }

  Summary summary;
  double log_weights;
};

template <class Fit>
auto fit_state(const py::tuple& saved, const py::tuple& model, const Fit& fit) {
  const State state(saved);
  const Moments& moments = state.summary.moments;
  const ModelArguments arguments = model_from(model);
  if (moments.n_samples == 0) throw NoData();
  return without_gil([&] {
    Design design = state.summary.design(arguments.fit_intercept);
    return fit(design, Model(arguments, moments.n_features, moments.n_targets), state.log_weights);
  });
}

}  // namespace

py::tuple to_tuple(const Summary& summary, double log_weights) {
  const Moments& moments = summary.moments;
  const auto array = [&](const Vector& padded) {
    return to_array(padded.data(), {summary.r.cols()});
  };
  return py::make_tuple(moments.n_features, moments.n_targets, moments.n_samples,
                        moments.total_weight, log_weights, array(moments.origin),
                        array(moments.offset), array(moments.summed_squares),
                        array(moments.raw_squares), to_array(summary.r));
}

void register_summary(py::module_& module) {
  module.def("add_rows", [](const py::tuple& saved, const py::tuple& rows) {
    State state(saved);
    const Data data = data_from(rows);
    without_gil([&] {
      if (data.omit_nan && target_patterns(data).size() > 1)
        throw BadInput(
            "Y has a row with only some of its targets, which a summary of rows cannot hold; fit "
            "such targets one at a time");
      const DataRows source(data);
      state.summary.add(source);
      state.summary.require_in_range();
      state.log_weights += source.log_weights();
    });
    return state.to_python();
  });
  module.def("merge_states", [](const py::tuple& first, const py::tuple& second) {
    State state(first);
    const State other(second);
    without_gil([&] { state.summary.merge(other.summary); });
    state.summary.require_in_range();
    state.log_weights += other.log_weights;
    return state.to_python();
  });
  module.def("solve_state", [](const py::tuple& state, const py::tuple& model, py::handle alphas,
                               bool is_single) {
    const Vector scales = read_alphas(row_view_of(alphas), "alphas");
    return path_to_tuple(fit_state(state, model, [&](Design& design, const Model& checked, double) {
      Solution path = solve(std::move(design), checked, scales);
      if (is_single) require_single_range(path);
      return path;
    }));
  });
  module.def(
      "posterior_of_state", [](const py::tuple& state, const py::tuple& model, bool vector_target) {
        return to_tuple(fit_state(state, model,
                                  [](Design& design, const Model& checked, double log_weights) {
                                    return posterior(std::move(design), checked, log_weights,
                                                     NoiseCorrelation::wanted);
                                  }),
                        vector_target);
      });
}

}  // namespace ridgekit
