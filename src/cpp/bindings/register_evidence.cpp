#include "bindings/register.hpp"
#include "inference/evidence.hpp"

namespace ridgekit {

void register_evidence(py::module_& module) {
  module.def("maximize_evidence", [](const py::tuple& rows, const py::tuple& model) {
    const BestEvidence best = fit_without_gil(rows, model, maximize_evidence);
    if (view_of(rows.attr("x")).type == ScalarType::float32)
      require_single_range(best.posterior.solution);
    return py::dict("alpha"_a = best.alpha, "noise_precision"_a = to_array(best.noise_precision),
                    "end"_a = best.end,
                    "posterior"_a = to_record(best.posterior, is_vector(rows.attr("y"))));
  });
}

}  // namespace ridgekit
