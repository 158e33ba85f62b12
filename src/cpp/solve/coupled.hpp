// The pk x pk system, for noise that ties the targets together differently in each row.
#pragma once

#include "gram/coupled_rows.hpp"
#include "gram/design.hpp"
#include "solve/columns.hpp"
#include "solve/model.hpp"
#include "solve/penalty.hpp"

namespace ridgekit {

struct CoupledSystem {
  // Both must outlive this. Throws NoData if no row counts.
  CoupledSystem(const Data& data, const Model& model);
  CoupledSystem(const CoupledSystem&) = delete;

  // As solve() does.
  Solution solve(const Vector& scales);

  const Model& model;
  const RowNoise noise;
  CoupledRows rows;
  Design design;
  const Penalty penalty;
};

}  // namespace ridgekit
