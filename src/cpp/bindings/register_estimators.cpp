// The searches that only the estimators have.
#include "bindings/register.hpp"
#include "bindings/splits.hpp"
#include "evidence/bayesian_ridge.hpp"
#include "kernel/banded_folds.hpp"

namespace ridgekit {
namespace {

Indices copied_indices(py::handle array) {
  const auto indices = indices_of(array);
  return {indices.begin(), indices.end()};
}

void register_kernel_folds(py::module_& module) {
  py::class_<KernelFolds, Search>(module, "KernelFolds", py::module_local())
      .def(py::init([](const py::tuple& rows, bool fit_intercept, py::handle alphas,
                       const py::list& pairs) {
             using Intercept = KernelFolds::Intercept;
             return std::make_unique<KernelFolds>(
                 data_from(rows), fit_intercept ? Intercept::fitted : Intercept::none,
                 vector_from(alphas), splits_from(pairs));
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 5>())
      .def("is_lost",
           [](const KernelFolds& search) {
             return to_array(Indices(search.is_lost().begin(), search.is_lost().end()));
           })
      .def("fit", [](KernelFolds& search, py::handle places, bool vector_target) {
        auto fit = without_gil([&, own = copied_indices(places)] {
          return search.fit(index_range(std::ssize(own)), own);
        });
        return fit ? py::object(to_record(std::move(*fit), vector_target)) : py::none();
      });
  module.def(
      "search_centres",
      [](const py::tuple& rows, const py::tuple& model, py::handle alphas, const py::list& pairs) {
        const Vector scales = vector_from(alphas);
        const std::vector<Split> splits = splits_from(pairs);
        return fit_without_gil(rows, model, [&](const Data& data, Model checked) {
          return search_centres(data, std::move(checked), scales, splits);
        });
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 4>());
}

void register_banded_folds(py::module_& module) {
  py::class_<BandedFolds>(module, "BandedFolds", py::module_local())
      .def(py::init([](const py::tuple& rows, bool fit_intercept, py::handle bands,
                       py::handle candidates, py::handle alphas, const py::list& pairs) {
             return without_gil([&, data = data_from(rows), codes = copied_indices(bands),
                                 weights = matrix_from(candidates), scales = vector_from(alphas),
                                 splits = splits_from(pairs)] {
               return std::make_unique<BandedFolds>(data, fit_intercept, codes, weights, scales,
                                                    splits);
             });
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 7>())
      .def(
          "on_kernel",
          [](BandedFolds& folds, Index candidate) {
            return without_gil([&] { return folds.on_kernel(candidate); });
          },
          py::keep_alive<0, 1>())
      .def(
          "on_features",
          [](const BandedFolds& folds, Index candidate) {
            return without_gil([&] { return folds.on_features(candidate); });
          },
          py::keep_alive<0, 1>())
      .def("prefer",
           [](BandedFolds& folds, Index candidate, py::handle targets, py::handle places,
              KernelFolds* search) {
             without_gil([&, chosen = copied_indices(targets), own = copied_indices(places)] {
               folds.prefer(candidate, chosen, own, search);
             });
           })
      .def("fit", [](const BandedFolds& folds, bool is_single) {
        Solution fit = without_gil([&] { return folds.fit(); });
        if (is_single) require_single_range(fit);
        return to_record(std::move(fit), false);
      });
}

GammaPrior gamma_prior_from(py::handle prior) {
  return {prior.attr("shape").cast<double>(), prior.attr("rate").cast<double>(),
          prior.attr("start").cast<double>()};
}

py::dict fit_bayesian_ridge(const py::tuple& rows, const py::tuple& model, py::handle of_noise,
                            py::handle of_coef, Index max_steps) {
  const GammaPrior noise = gamma_prior_from(of_noise), coef = gamma_prior_from(of_coef);
  const BayesianRidge fit =
      fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
        BayesianRidge found = bayesian_ridge(data, checked, noise, coef, max_steps);
        if (data.x.type == ScalarType::float32) require_single_range(found.posterior.solution);
        return found;
      });
  return py::dict("posterior"_a = to_record(fit.posterior, false),
                  "noise_precision"_a = fit.noise_precision,
                  "coef_precision"_a = fit.coef_precision, "scores"_a = to_array(fit.scores),
                  "last_change"_a = fit.last_change, "total_weight"_a = fit.total_weight,
                  "feature_means"_a = to_array(fit.feature_means));
}

}  // namespace

// After register_validate(), which has the base of KernelFolds.
void register_estimators(py::module_& module) {
  register_kernel_folds(module);
  register_banded_folds(module);
  module.def("bayesian_ridge", fit_bayesian_ridge);
}

}  // namespace ridgekit
