// An accumulator's summary, which crosses as the fields of the State of _storage.py, by name.
#include "bindings/register.hpp"
#include "inference/posterior.hpp"
#include "runtime/errors.hpp"
#include "summary/stream_summary.hpp"
#include "system/running_fit.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// While fits do not need the summary's factor, rows wait to share one copy of it and one pass.
constexpr Index kMostWaitingRows = 64;

constexpr std::pair<const char*, Vector Moments::*> kStateVectors[] = {
    {"mean", &Moments::origin},
    {"mean_remainder", &Moments::offset},
    {"centred_squares", &Moments::summed_squares},
    {"raw_squares", &Moments::raw_squares}};

// Its shapes have been checked in Python. The factor stays where it is.
SummaryView summary_from(py::handle state) {
  SummaryView stream{moments_of_no_rows(state.attr("n_features").cast<Index>(),
                                        state.attr("n_targets").cast<Index>()),
                     view_of(state.attr("factor")), view_of(state.attr("waiting"))};
  stream.moments.n_samples = state.attr("n_samples").cast<Index>();
  stream.moments.total_weight = state.attr("total_weight").cast<double>();
  for (const auto& [name, field] : kStateVectors)
    view_of(state.attr(name)).copy_to((stream.moments.*field).data(), 1);
  return stream;
}

double log_weights_of(py::handle state) { return state.attr("log_weights").cast<double>(); }

template <class Fit>
auto fit_state(py::handle state, const py::tuple& model, const Fit& fit) {
  const SummaryView stream = summary_from(state);
  const Moments& moments = stream.moments;
  const ModelArguments arguments = model_from(model);
  if (moments.n_samples == 0) throw NoData();
  return without_gil([&] {
    return fit(stream.summary(arguments.fit_intercept),
               Model(arguments, moments.n_features, moments.n_targets));
  });
}

// All the fields but the factor and its waiting rows.
py::dict fields_of(const Moments& moments, double log_weights) {
  py::dict state("n_features"_a = moments.n_features, "n_targets"_a = moments.n_targets,
                 "n_samples"_a = moments.n_samples, "total_weight"_a = moments.total_weight,
                 "log_weights"_a = log_weights);
  for (const auto& [name, field] : kStateVectors)
    state[name] = to_array((moments.*field).data(), {moments.n_features + moments.n_targets});
  return state;
}

py::dict add_to_state(py::handle state, const py::tuple& rows, const RunningFit* running) {
  const SummaryView before = summary_from(state);
  const Data data = data_from(rows);
  const Index n_waiting = before.waiting.rows;
  const bool waits =
      running && running->has_factors() && n_waiting + data.n_samples() < kMostWaitingRows;
  double log_weights = log_weights_of(state);
  Moments moments = before.moments;
  Matrix matrix;  // the rows that wait, or else the new factor
  std::optional<RunningFit> told;
  without_gil([&] {
    if (data.omit_nan && target_patterns(data).size() > 1)
      throw BadInput(
          "Y has a row with only some of its targets, which a summary of rows cannot hold; fit "
          "such targets one at a time");
    const DataRows source(data);
    AddedRows added;
    if (waits) {
      added = add_to_moments(source, moments);
      const Matrix more = added.size() > 0 ? added.rows(true) : Matrix(0, before.r.cols);
      matrix.resize(n_waiting + more.rows(), more.cols());
      if (n_waiting > 0) before.waiting.copy_to(matrix.data(), matrix.cols());
      matrix.bottomRows(more.rows()) = more;
    } else {
      StreamSummary stream(before);
      added = stream.add(source);
      moments = std::move(stream.moments);
      matrix = std::move(stream.r);
    }
    require_in_range(moments);
    log_weights += source.log_weights();
    if (running) told = running->after(added);
  });
  py::dict after = fields_of(moments, log_weights);
  if (waits) after["factor"] = state.attr("factor");
  after[waits ? "waiting" : "factor"] = read_only(adopt(std::move(matrix)));
  return py::dict("state"_a = after, "running"_a = told ? py::cast(std::move(*told)) : py::none());
}

}  // namespace

py::dict to_state(StreamSummary stream, double log_weights) {
  py::dict state = fields_of(stream.moments, log_weights);
  state["factor"] = read_only(adopt(std::move(stream.r)));
  return state;
}

void register_summary(py::module_& module) {
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<RunningFit>(module, "RunningFit", py::module_local())
      .def(py::init([](py::handle state, const py::tuple& model, const RunningFit* earlier) {
        return without_gil([&, stream = summary_from(state), arguments = model_from(model)] {
          return RunningFit(stream, arguments, earlier);
        });
      }))
      .def("solution", [](const RunningFit& fit, bool is_single) {
        if (is_single) require_single_range(fit.solution());
        return path_to_record(fit.solution());
      });
  module.def("add_rows", add_to_state);
  module.def("settle_state", [](py::handle state) {
    return to_state(without_gil([view = summary_from(state)] { return StreamSummary(view); }),
                    log_weights_of(state));
  });
  module.def("merge_states", [](py::handle first, py::handle second) {
    StreamSummary total = without_gil([one = summary_from(first), other = summary_from(second)] {
      StreamSummary sum(one);
      sum.merge(StreamSummary(other));
      require_in_range(sum.moments);
      return sum;
    });
    return to_state(std::move(total), log_weights_of(first) + log_weights_of(second));
  });
  module.def("solve_state", [](py::handle state, const py::tuple& model, py::handle alphas,
                               bool is_single) {
    const Vector scales = read_alphas(row_view_of(alphas), "alphas");
    return path_to_record(fit_state(state, model, [&](Summary summary, const Model& checked) {
      Solution path = solve(std::move(summary), checked, scales);
      if (is_single) require_single_range(path);
      return path;
    }));
  });
  module.def("posterior_of_state", [](py::handle state, const py::tuple& model,
                                      bool vector_target) {
    const auto fit = [log_weights = log_weights_of(state)](Summary summary, const Model& checked) {
      return posterior(std::move(summary), checked, log_weights, NoiseCorrelation::wanted);
    };
    return to_record(fit_state(state, model, fit), vector_target);
  });
}

}  // namespace ridgekit
