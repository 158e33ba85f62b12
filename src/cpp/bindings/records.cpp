#include "bindings/records.hpp"

namespace ridgekit {

py::dict dict_of(std::initializer_list<std::pair<py::handle, py::handle>> items) {
  py::dict dict;
  for (const auto& [key, value] : items)
    if (PyDict_SetItem(dict.ptr(), key.ptr(), value.ptr()) != 0) throw py::error_already_set();
  return dict;
}

PyTypeObject* RecordType::find() {
  if (!type_) {
    py::object type = py::module_::import(module_).attr(name_);
    if (py::str(" ").attr("join")(type.attr("_fields")).cast<std::string>() != fields_)
      throw py::import_error("the compiled core is out of date; reinstall ridgekit");
    type_ = type.release().ptr();
  }
  return reinterpret_cast<PyTypeObject*>(type_);
}

py::tuple RecordType::operator()(std::initializer_list<py::handle> values) {
  PyTypeObject* const type = find();
  auto record = py::reinterpret_steal<py::tuple>(type->tp_alloc(type, std::ssize(values)));
  if (!record) throw py::error_already_set();
  py::ssize_t place = 0;
  for (const py::handle value : values)
    PyTuple_SET_ITEM(record.ptr(), place++, value.inc_ref().ptr());
  return record;
}

}  // namespace ridgekit
