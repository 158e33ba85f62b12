// Faults in what the caller supplied. They reach Python as ValueError.
#pragma once

#include <stdexcept>

#include "runtime/matrix.hpp"

namespace ridgekit {

struct BadInput : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// No row has a positive weight and an observed target.
struct NoData : BadInput {
  NoData();
};

inline constexpr Index kNoIndex = -1;

// "<argument> holds <value> at row <row>, column <column>; <needed>", less any kNoIndex part.
BadInput bad_value(const std::string& argument, double value, Index row, Index column,
                   const std::string& needed);

// Numbers whose squares or whose fit leave the range of float64. `fault` completes "<what> is ...".
BadInput out_of_range(const std::string& what, const std::string& fault);

std::string format_number(double value);

// The same fault, said of one problem among many.
BadInput in_problem(Index problem, const BadInput& error);

}  // namespace ridgekit
