// Data and model in, coefficients out: the choice between the primal, dual and coupled forms.
#pragma once

#include "model/model.hpp"
#include "system/system.hpp"

namespace ridgekit {

// Fits the model once for each scale of its prior. Fit s has columns s k to s k + k - 1.
// A target with fewer than `min_rows` usable rows gets NaN. Throws NoData if all do.
Solution solve(const Data& data, const Model& model, const Vector& scales, Index min_rows = 1);
inline Solution solve(const Data& data, const Model& model) {
  return solve(data, model, Vector::Ones(1));
}

// The same from a summary, for rows that share one weight between their targets.
Solution solve(Summary summary, const Model& model, const Vector& scales);

// The same on a system of the model's feature prior. `problems` come from problems_for().
Solution solve(System& system, const Model& model, const Problems& problems, const Vector& scales);
Solution solve(System& system, const Model& model);

// From rotated targets to the model's own, for one fit whose coefficients need no shortening.
void rotate_back(const Model& model, Solution& solution);

// For one fit of the model.
Plan plan_for(const DataRows& rows, const Model& model, Need need);

// How the targets can be solved: groups that each share their rows, or none if they are coupled.
// One empty group stands for all the targets.
std::vector<Indices> separable_groups(const Data& data, const Model& model);

// The path of all the targets, from that of each of several such groups.
Solution solve_by_groups(const Data& data, const std::vector<Indices>& groups, Index n_scales,
                         FunctionRef<Solution(const Indices&)> solve_group);

// The reduced problem for a group of targets, repeated for each scale.
Problems problems_for(const Model& model, const Indices& targets, const Vector& scales);

// Throws BadInput at the first bad value, with its position. For callers that work on subsets,
// whose errors would give a position in the subset.
void check_whole(const Data& data, const Model& model);

}  // namespace ridgekit
