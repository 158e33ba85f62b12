// A sparse X with its weights and its column means, which are never subtracted from its zeros.
#pragma once

#include "data/sparse_matrix.hpp"
#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

class SparseSummary {
 public:
  // `rows` has a sparse X, and must outlive this. Throws BadInput for a value that is not allowed.
  SparseSummary(const DataRows& rows, bool centre);

  // X less `origin`, with omitted rows emptied. Only a column whose mean would swamp its spread has
  // an origin, and such a column has hardly any zeros to lose.
  const SparseMatrix& x() const { return owned_ ? *owned_ : rows_.data().x.entries(); }

  // The targets about their mean, with zeros in omitted rows.
  Matrix centred_targets() const;

  // Without products.
  Moments moments() const;

  Vector weights;
  Vector origin, offset, squares;  // as in Moments
  Moments of_targets;

 private:
  void sum_columns();
  void rebuild();

  const DataRows& rows_;
  bool centre_;
  std::unique_ptr<SparseMatrix> owned_;
};

}  // namespace ridgekit
