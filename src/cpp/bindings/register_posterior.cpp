#include "bindings/register.hpp"
#include "bindings/stored_covariance.hpp"
#include "inference/conditional.hpp"
#include "inference/robust.hpp"
#include "model/predict.hpp"
#include "runtime/errors.hpp"

namespace ridgekit {
namespace {

py::array evaluate(const py::dict& state, FunctionRef<Matrix(const Covariance&)> function) {
  const Covariance covariance = covariance_from(state);
  return adopt(without_gil([&] { return function(covariance); }));
}

py::dict standard_errors(const Covariance& covariance) {
  const auto [of_coef, of_intercept] =
      without_gil([&] { return std::pair(covariance.of_coef(), covariance.of_intercept()); });
  return py::dict("coef_std"_a = to_array(of_coef), "intercept_std"_a = to_array(of_intercept));
}

}  // namespace

ErrorRequest error_request_from(const py::tuple& rule) {
  ErrorRequest request{error_rule_from(rule)};
  for (const py::handle codes : rule.attr("clusters")) request.labels.push_back(indices_of(codes));
  return request;
}

RowCovariance row_covariance_from(const py::tuple& data) {
  const py::object given = data.attr("row_covariance");
  if (py::isinstance<py::float_>(given)) return {.rho = given.cast<double>()};
  return {.matrix = view_of(given)};
}

py::tuple to_record(const Posterior& posterior, bool vector_target) {
  posterior.require_variances();
  const auto statistic = [&](const Vector& values) -> py::object {
    if (posterior.noise_is_given) return py::float_(values.array().isNaN().select(0, values).sum());
    return to_array(values);
  };
  py::object noise_variance = py::none(), noise_covariance = py::none();
  if (!posterior.noise_variance.array().isNaN().all())
    noise_variance = to_array(posterior.noise_variance);
  const py::dict factors = to_dict(posterior.covariance);
  if (posterior.noise_covariance.size())
    noise_covariance = to_array(posterior.noise_covariance);
  else if (posterior.covariance.noise_covariance.size())
    noise_covariance = factors["noise_covariance"];
  const py::dict statistics(
      "rss"_a = statistic(posterior.rss), "effective_dof"_a = statistic(posterior.effective_dof),
      "residual_dof"_a = statistic(posterior.residual_dof), "noise_variance"_a = noise_variance,
      "noise_covariance"_a = noise_covariance, "log_evidence"_a = posterior.log_evidence,
      "why_no_evidence"_a = posterior.why_no_evidence,
      "r_squared"_a = to_array(posterior.r_squared()));
  if (posterior.n_clusters.size()) statistics["n_clusters"] = to_array(posterior.n_clusters);
  if (!posterior.covariance.is_dual())
    statistics.attr("update")(standard_errors(posterior.covariance));
  return record_class("PosteriorState")("solution"_a = to_record(posterior.solution, vector_target),
                                        "factors"_a = factors, "statistics"_a = statistics);
}

void register_posterior(py::module_& module) {
  module.def(
      "posterior",
      [](const py::tuple& rows, const py::tuple& model, py::handle rule) {
        const ErrorRequest errors =
            rule.is_none() ? ErrorRequest() : error_request_from(rule.cast<py::tuple>());
        const RowCovariance covariance = row_covariance_from(rows);
        const Posterior result =
            fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
              Posterior found = posterior(data, covariance, checked, NoiseCorrelation::wanted);
              make_robust(found, data, checked, errors);
              if (data.x.type == ScalarType::float32) require_single_range(found.solution);
              return found;
            });
        return to_record(result, is_vector(rows.attr("y")));
      },
      "data"_a, "model"_a, "errors"_a = py::none());
  module.def("standard_errors",
             [](const py::dict& state) { return standard_errors(covariance_from(state)); });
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
      const bool may_be_negative = covariance.robust && covariance.robust->subtracts();
      if (covariance.is_proper() && !may_be_negative && !deviations.allFinite())
        check_predictions(rows.x, allow_nan, covariance.of_intercept(), deviations);
      return deviations;
    });
  });
  module.def("fill_targets", [](py::handle means, py::handle observed, py::handle noise) {
    return adopt(
        without_gil([means = view_of(means), y = view_of(observed), noise = view_of(noise)] {
          return fill_targets(means.to_matrix(), y, noise.to_matrix());
        }));
  });
  module.def("filled_std", [](const py::dict& state, py::handle x, const py::tuple& question,
                              bool allow_nan) {
    const Data rows{view_of(x), {}, {}, {}, allow_nan};
    const Filling filling{
        view_of(question.attr("observed")), matrix_from(question.attr("noise_covariance")),
        question.attr("include_noise").cast<bool>(), matrix_from(question.attr("of_new_levels")),
        matrix_from(question.attr("prior_links"))};
    return evaluate(state, [&](const Covariance& covariance) {
      rows.check_values(rows.x, "X");
      return filled_deviations(covariance, rows.x, filling);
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
