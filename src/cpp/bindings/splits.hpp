#pragma once

#include "bindings/convert.hpp"
#include "select/validator.hpp"

namespace ridgekit {

// Views of the (train, test) pairs that read_splits() of _cross_validation.py returns.
inline std::vector<Split> splits_from(const py::list& pairs) {
  std::vector<Split> splits;
  for (const py::handle pair : pairs)
    splits.push_back({indices_of(pair[py::int_(0)]), indices_of(pair[py::int_(1)])});
  return splits;
}

}  // namespace ridgekit
