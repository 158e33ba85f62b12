#pragma once

#include "bindings/convert.hpp"
#include "select/validator.hpp"

namespace ridgekit {

// Views of the Splits of _cross_validation.py.
inline std::vector<Split> splits_from(const py::list& pairs) {
  std::vector<Split> splits;
  for (const py::handle pair : pairs)
    splits.push_back({indices_of(pair.attr("train"_name)), indices_of(pair.attr("test"_name))});
  return splits;
}

}  // namespace ridgekit
