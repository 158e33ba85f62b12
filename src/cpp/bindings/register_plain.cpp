// The records of _input/, for arguments that have no labels and need no conversion. Each function
// gives None for any others, and so leaves every complaint to _input/.
#include "bindings/plain_arrays.hpp"
#include "bindings/register.hpp"

namespace ridgekit {
namespace {

RecordType data_record("ridgekit._input.rows", "Data",
                       "x y weights row_noise omit_nan row_covariance");
RecordType model_record("ridgekit._input.model", "Model",
                        "alpha noise prior_mean prior_precision prior_target_precision "
                        "noise_is_covariance fit_intercept");
RecordType layout_record("ridgekit._input.layout", "Layout",
                         "vector_target single_precision feature_names omit_nan target_names "
                         "has_intercept is_polars categories");
RecordType problem_record("ridgekit._input.problem", "Problem", "data model layout");

bool is_word(py::handle text, py::handle word) {
  return text.is(word) ||
         (PyUnicode_CheckExact(text.ptr()) && PyUnicode_Compare(text.ptr(), word.ptr()) == 0);
}

// The keywords of ModelArguments that a plain problem may set.
struct PlainKeywords {
  // False if there is another.
  bool read(const py::dict& arguments) {
    PyObject *key, *value;
    for (py::ssize_t place = 0; PyDict_Next(arguments.ptr(), &place, &key, &value);) {
      if (key == "fit_intercept"_name.ptr())
        fit_intercept = value;
      else if (key == "sample_weight"_name.ptr())
        weights = value;
      else if (key == "noise_precision"_name.ptr())
        noise = value;
      else if (key == "nan_policy"_name.ptr())
        nan_policy = value;
      else if (value != Py_None || !is_matrix_keyword(key))
        return false;
    }
    return PyBool_Check(fit_intercept.ptr());
  }

  static bool is_matrix_keyword(py::handle key) {
    return key.is("noise_covariance"_name) || key.is("prior_mean"_name) ||
           key.is("prior_precision"_name) || key.is("prior_target_precision"_name);
  }

  py::handle fit_intercept = Py_False, weights = Py_None, noise = Py_None,
             nan_policy = "raise"_name;
};

py::array repeated(double value, Index count) {
  py::array vector = new_array(py::dtype::of<double>(), std::span(&count, 1));
  std::fill_n(static_cast<double*>(vector.mutable_data()), count, value);
  return vector;
}

py::object model_of(py::handle alpha, const PlainKeywords& keywords, Index n_targets) {
  const auto strength = plain_number(alpha), noise = plain_number(keywords.noise);
  // Once repeated, a bad scalar would be reported with an index.
  const bool is_noise_plain = noise ? *noise > 0 : keywords.noise.is_none();
  if (!strength || !is_noise_plain) return py::none();
  return model_record({repeated(*strength, 1),
                       noise ? py::object(repeated(*noise, n_targets)) : py::none(), Py_None,
                       Py_None, Py_None, Py_False, keywords.fit_intercept});
}

py::object plain_model(py::handle alpha, const py::dict& arguments, Index n_targets) {
  PlainKeywords keywords;
  return keywords.read(arguments) ? model_of(alpha, keywords, n_targets) : py::none();
}

py::object plain_problem(py::handle x, py::handle y, py::handle alpha, const py::dict& arguments) {
  PlainKeywords keywords;
  if (!keywords.read(arguments)) return py::none();
  const auto data = plain_data(x, y, keywords.weights);
  const py::bool_ omits(!keywords.nan_policy.is("raise"_name) &&
                        is_word(keywords.nan_policy, "omit"_name));
  if (!data || !(omits || is_word(keywords.nan_policy, "raise"_name))) return py::none();
  const py::object model = model_of(alpha, keywords, data->n_targets());
  if (model.is_none()) return model;
  return problem_record(
      {data_record({x, y, keywords.weights, Py_None, omits, Py_None}), model,
       layout_record({py::bool_(is_vector(y)), py::bool_(data->x.type == ScalarType::float32),
                      Py_None, omits, Py_None, keywords.fit_intercept, Py_False, Py_None})});
}

}  // namespace

void register_plain(py::module_& module) {
  module.def("plain_model", plain_model);
  module.def("plain_problem", plain_problem);
}

}  // namespace ridgekit
