#include "bindings/register.hpp"
#include "posterior/evidence.hpp"
#include "posterior/posterior.hpp"
#include "runtime/errors.hpp"
#include "solve/predict.hpp"

namespace ridgekit {
namespace {

using namespace py::literals;

// Plain arrays, so that a pickle does not depend on the compiled module.
py::dict to_dict(const Covariance& covariance) {
  py::list parts;
  for (const CovariancePart& part : covariance.parts)
    parts.append(py::make_tuple(to_array(part.columns), to_array(part.origin), to_array(part.root),
                                to_array(part.variances), to_array(part.null),
                                to_array(part.of_data), to_array(part.of_prior)));
  py::object unseen = py::none();
  if (const auto& directions = covariance.unseen)
    unseen = py::make_tuple(to_array(directions->origin), to_array(directions->scales),
                            to_array(directions->basis), to_array(directions->variances));
  return py::dict("parts"_a = parts, "unseen"_a = unseen, "scales"_a = to_array(covariance.scales),
                  "mixing"_a = to_array(covariance.mixing),
                  "link"_a = static_cast<int>(covariance.link),
                  "noise_covariance"_a = to_array(covariance.noise_covariance),
                  "shifts"_a = to_array(covariance.shifts),
                  "places"_a = to_array(covariance.places), "n_targets"_a = covariance.n_targets);
}

Covariance covariance_from(const py::dict& state) {
  const auto places = indices_of(state["places"]);
  Covariance covariance{0,
                        {},
                        {},
                        vector_from(state["scales"]),
                        matrix_from(state["mixing"]),
                        static_cast<Covariance::Link>(state["link"].cast<int>()),
                        matrix_from(state["noise_covariance"]),
                        vector_from(state["shifts"]),
                        {places.begin(), places.end()},
                        state["n_targets"].cast<Index>()};
  for (const py::handle item : state["parts"]) {
    const auto part = item.cast<py::tuple>();
    const auto columns = indices_of(part[0]);
    covariance.parts.push_back({{columns.begin(), columns.end()},
                                vector_from(part[1]),
                                matrix_from(part[2]),
                                matrix_from(part[3]),
                                matrix_from(part[4]),
                                matrix_from(part[5]),
                                matrix_from(part[6])});
  }
  covariance.n_features = covariance.parts[0].origin.size();
  if (!state["unseen"].is_none()) {
    const py::tuple unseen = state["unseen"];
    covariance.unseen = {vector_from(unseen[0]), vector_from(unseen[1]), matrix_from(unseen[2]),
                         vector_from(unseen[3])};
  }
  return covariance;
}

py::array evaluate(const py::dict& state, FunctionRef<Matrix(const Covariance&)> function) {
  const Covariance covariance = covariance_from(state);
  Matrix result;
  without_gil([&] { result = function(covariance); });
  return adopt(std::move(result));
}

}  // namespace

py::tuple to_tuple(const Posterior& posterior, bool vector_target) {
  Matrix coef_std;
  Vector intercept_std;
  without_gil([&] {
    posterior.require_variances();
    coef_std = posterior.covariance.of_coef();
    intercept_std = posterior.covariance.of_intercept();
  });
  const auto statistic = [&](const Vector& values) -> py::object {
    if (posterior.noise_is_given) return py::float_(values.array().isNaN().select(0, values).sum());
    return to_array(values);
  };
  py::object noise_variance = py::none(), noise_covariance = py::none();
  if (!posterior.noise_variance.array().isNaN().all())
    noise_variance = to_array(posterior.noise_variance);
  if (posterior.noise_covariance.size()) noise_covariance = to_array(posterior.noise_covariance);
  const py::dict statistics(
      "coef_std"_a = to_array(coef_std), "intercept_std"_a = to_array(intercept_std),
      "rss"_a = statistic(posterior.rss), "effective_dof"_a = statistic(posterior.effective_dof),
      "residual_dof"_a = statistic(posterior.residual_dof), "noise_variance"_a = noise_variance,
      "noise_covariance"_a = noise_covariance, "log_evidence"_a = posterior.log_evidence,
      "why_no_evidence"_a = posterior.why_no_evidence);
  return py::make_tuple(to_tuple(posterior.solution, vector_target), to_dict(posterior.covariance),
                        statistics);
}

void register_posterior(py::module_& module) {
  module.def("posterior", [](const py::tuple& rows, const py::tuple& model) {
    const Posterior result =
        fit_without_gil(rows, model, [](const Data& data, const Model& checked) {
          Posterior found = posterior(data, checked, NoiseCorrelation::wanted);
          if (data.x.type == ScalarType::float32) require_single_range(found.solution);
          return found;
        });
    return to_tuple(result, is_vector(rows.attr("y")));
  });
  module.def("maximize_evidence", [](const py::tuple& rows, const py::tuple& model) {
    const BestEvidence best = fit_without_gil(rows, model, maximize_evidence);
    return py::make_tuple(best.alpha, to_array(best.noise_precision), best.end);
  });
  module.def("predict_std", [](const py::dict& state, py::handle x, py::handle noise_variance,
                               bool allow_nan) {
    const Data rows{view_of(x), {}, {}, {}, allow_nan};
    const Vector noise = noise_variance.is_none() ? Vector() : vector_from(noise_variance);
    return evaluate(state, [&](const Covariance& covariance) {
      rows.check_values(rows.x, "X");
      Matrix deviations = covariance.of_predictions(rows.x);
      for (Index i = 0; i < deviations.rows(); ++i)
        for (Index t = 0; t < noise.size(); ++t)
          deviations(i, t) = std::hypot(deviations(i, t), std::sqrt(noise[t]));
      if (covariance.is_proper())
        check_predictions(rows.x, allow_nan, covariance.of_intercept(), deviations);
      return deviations;
    });
  });
  module.def("covariance", [](const py::dict& state, bool with_intercept) {
    return evaluate(state,
                    [&](const Covariance& covariance) { return covariance.dense(with_intercept); });
  });
  module.def("n_normals", [](const py::dict& state) { return covariance_from(state).n_normals(); });
  module.def("draw", [](const py::dict& state, py::handle normals, bool with_intercept) {
    const auto values = matrix_map(normals);
    return evaluate(state, [&](const Covariance& covariance) {
      return covariance.draw(values, with_intercept);
    });
  });
}

}  // namespace ridgekit
