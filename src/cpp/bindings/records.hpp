// Names and records at the boundary. pybind11 builds a Python string for each attr("name") and
// keyword, which adds up to more than a small fit.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <initializer_list>

namespace ridgekit {

namespace py = pybind11;

template <size_t Size>
struct Spelling {
  constexpr Spelling(const char (&text)[Size]) { std::copy_n(text, Size, letters); }

  char letters[Size];
};

// An interned string, which is never freed.
template <Spelling Name>
py::handle operator""_name() {
  static PyObject* name = nullptr;
  if (!name && !(name = PyUnicode_InternFromString(Name.letters))) throw py::error_already_set();
  return name;
}

py::dict dict_of(std::initializer_list<std::pair<py::handle, py::handle>> items);

// A NamedTuple of the package. Its values are given in the order of `fields`, which is checked
// against the class when that is first looked up.
class RecordType {
 public:
  constexpr RecordType(const char* module, const char* name, const char* fields)
      : module_(module), name_(name), fields_(fields) {}

  PyTypeObject* find();
  py::tuple operator()(std::initializer_list<py::handle> values);

 private:
  const char *module_, *name_, *fields_;
  PyObject* type_ = nullptr;  // never freed
};

}  // namespace ridgekit
