// Independent targets that differ in their weights or their missing rows.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"

namespace ridgekit {

// As solve(), for the `groups` of separable_groups(). They share what work they can, and the
// threads.
Solution solve_on_own_rows(const Data& data, const Model& model, const Vector& scales,
                           std::vector<Indices> groups);

}  // namespace ridgekit
