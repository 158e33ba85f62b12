#include "bindings/register.hpp"
#include "bindings/stored_covariance.hpp"
#include "inference/conditional.hpp"
#include "inference/robust.hpp"
#include "model/predict.hpp"
#include "runtime/errors.hpp"

namespace ridgekit {
namespace {

RecordType posterior_record("ridgekit._records", "PosteriorState", "solution factors statistics");

py::array evaluate(FunctionRef<Matrix()> function) { return adopt(without_gil(function)); }

Matrix deviations_of(const Covariance& covariance, const Data& rows, const Vector& noise) {
  rows.check_values(rows.x, "X");
  Matrix deviations = covariance.of_predictions(rows.x);
  for (Index i = 0; i < deviations.rows(); ++i)
    for (Index t = 0; t < noise.size(); ++t)
      deviations(i, t) = std::hypot(deviations(i, t), std::sqrt(noise[t]));
  const bool may_be_negative = covariance.robust && covariance.robust->subtracts();
  if (covariance.is_proper() && !may_be_negative && !deviations.allFinite())
    check_predictions(rows.x, rows.omit_nan, covariance.of_intercept(), deviations);
  return deviations;
}

void register_covariance(py::module_& module) {
  using Self = const StoredCovariance&;
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<StoredCovariance>(module, "Covariance", py::module_local())
      .def(py::init<const py::dict&>())
      .def("to_plain", &StoredCovariance::as_plain)
      .def("coef_std", [](Self self) { return evaluate([&] { return self.get().of_coef(); }); })
      .def("intercept_std",
           [](Self self) {
             return to_array(without_gil([&] { return self.get().of_intercept(); }));
           })
      .def("predict_std",
           [](Self self, py::handle x, py::handle noise_variance, bool allow_nan) {
             const Data rows{view_of(x), {}, {}, {}, allow_nan};
             const Vector noise = noise_variance.is_none() ? Vector() : vector_from(noise_variance);
             return evaluate([&] { return deviations_of(self.get(), rows, noise); });
           })
      .def("filled_std",
           [](Self self, py::handle x, const py::tuple& question, bool allow_nan) {
             const Data rows{view_of(x), {}, {}, {}, allow_nan};
             const Filling filling{view_of(question.attr("observed"_name)),
                                   matrix_from(question.attr("noise_covariance"_name)),
                                   question.attr("include_noise"_name).cast<bool>(),
                                   matrix_from(question.attr("of_new_levels"_name)),
                                   matrix_from(question.attr("prior_links"_name))};
             return evaluate([&] {
               rows.check_values(rows.x, "X");
               return filled_deviations(self.get(), rows.x, filling);
             });
           })
      .def("dense",
           [](Self self, bool with_intercept) {
             return evaluate([&] { return self.get().dense(with_intercept); });
           })
      .def("n_normals", [](Self self) { return self.get().n_normals(); })
      .def("draw", [](Self self, py::handle normals, bool with_intercept) {
        const auto values = matrix_map(normals);
        return evaluate([&] { return self.get().draw(values, with_intercept); });
      });
}

}  // namespace

ErrorRequest error_request_from(const py::tuple& rule) {
  ErrorRequest request{error_rule_from(rule)};
  for (const py::handle codes : rule.attr("clusters"_name))
    request.labels.push_back(indices_of(codes));
  return request;
}

RowCovariance row_covariance_from(const py::tuple& data) {
  const py::object given = data.attr("row_covariance"_name);
  if (py::isinstance<py::float_>(given)) return {.rho = given.cast<double>()};
  return {.matrix = view_of(given)};
}

py::tuple to_record(Posterior posterior, bool vector_target) {
  posterior.require_variances();
  const auto statistic = [&](const Vector& values) -> py::object {
    if (posterior.noise_is_given) return py::float_(values.array().isNaN().select(0, values).sum());
    return to_array(values);
  };
  py::object noise_variance = py::none(), noise_covariance = py::none();
  if (!posterior.noise_variance.array().isNaN().all())
    noise_variance = to_array(posterior.noise_variance);
  if (posterior.noise_covariance.size())
    noise_covariance = to_array(posterior.noise_covariance);
  else if (posterior.covariance.noise_covariance.size())
    noise_covariance = to_array(posterior.covariance.noise_covariance);
  const py::dict statistics = dict_of({{"rss"_name, statistic(posterior.rss)},
                                       {"effective_dof"_name, statistic(posterior.effective_dof)},
                                       {"residual_dof"_name, statistic(posterior.residual_dof)},
                                       {"noise_variance"_name, noise_variance},
                                       {"noise_covariance"_name, noise_covariance},
                                       {"log_evidence"_name, py::float_(posterior.log_evidence)},
                                       {"why_no_evidence"_name, py::str(posterior.why_no_evidence)},
                                       {"r_squared"_name, to_array(posterior.r_squared())}});
  if (posterior.n_clusters.size()) statistics["n_clusters"] = to_array(posterior.n_clusters);
  return posterior_record({to_record(std::move(posterior.solution), vector_target),
                           py::cast(StoredCovariance(std::move(posterior.covariance))),
                           statistics});
}

void register_posterior(py::module_& module) {
  register_covariance(module);
  module.def(
      "posterior",
      [](const py::tuple& rows, const py::tuple& model, py::handle rule) {
        const ErrorRequest errors =
            rule.is_none() ? ErrorRequest() : error_request_from(rule.cast<py::tuple>());
        const RowCovariance covariance = row_covariance_from(rows);
        const auto fit = [&](const Data& data, const Model& checked) {
          Posterior found = posterior(data, covariance, checked, NoiseCorrelation::wanted);
          make_robust(found, data, checked, errors);
          if (data.x.type == ScalarType::float32) require_single_range(found.solution);
          return found;
        };
        return to_record(fit_without_gil(rows, model, fit), is_vector(rows.attr("y"_name)));
      },
      "data"_a, "model"_a, "errors"_a = py::none());
  module.def("fill_targets", [](py::handle means, py::handle observed, py::handle noise) {
    return adopt(
        without_gil([means = view_of(means), y = view_of(observed), noise = view_of(noise)] {
          return fill_targets(means.to_matrix(), y, noise.to_matrix());
        }));
  });
}

}  // namespace ridgekit
