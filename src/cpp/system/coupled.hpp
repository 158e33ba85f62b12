// The pk x pk system, for noise that ties the targets together differently in each row.
#pragma once

#include "model/model.hpp"
#include "summary/coupled_rows.hpp"
#include "system/primal.hpp"

namespace ridgekit {

struct CoupledSystem {
  // Both must outlive this. Throws NoData if no row counts.
  CoupledSystem(const Data& data, const Model& model, const Vector& scales, Need need);
  CoupledSystem(const CoupledSystem&) = delete;

  // As solve() does.
  Solution solve();

  const Model& model;
  const RowNoise noise;
  CoupledRows rows;
  const Vector scales;
  PrimalSystem flat;  // on W flattened by rows
};

}  // namespace ridgekit
