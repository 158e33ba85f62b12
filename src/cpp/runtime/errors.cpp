#include "runtime/errors.hpp"

#include <cstdio>

namespace ridgekit {

NoData::NoData()
    : BadInput(
          "there is no row to fit: every row has a sample_weight or noise_precision of zero, or "
          "was omitted for a NaN in X or Y") {}

BadInput bad_value(const std::string& argument, double value, Index row, Index column,
                   const std::string& needed) {
  std::string text = argument + " holds " + format_number(value);
  if (row != kNoIndex) text += " at row " + std::to_string(row);
  if (column != kNoIndex)
    text += (row == kNoIndex ? " at index " : ", column ") + std::to_string(column);
  return BadInput(text + "; " + needed);
}

BadInput out_of_range(const std::string& what, const std::string& fault) {
  return BadInput(what + " is " + fault +
                  " for float64 arithmetic; rescale so that weighted values lie between 1e-120 "
                  "and 1e120");
}

std::string format_number(double value) {
  if (std::isnan(value)) return "NaN";
  char text[32];
  std::snprintf(text, sizeof text, "%.10g", value);
  return text;
}

BadInput in_problem(Index problem, const BadInput& error) {
  return BadInput("in problem " + std::to_string(problem) + ", " + error.what());
}

}  // namespace ridgekit
