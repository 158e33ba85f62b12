// The summary of a sparse X by parts: dense columns as for a dense X, and the others by entries.
#pragma once

#include "data/centred_parts.hpp"
#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Everything but the products of the scattered columns with each other, which are never centred. A
// column whose mean would swamp its spread counts as dense.
class SplitSummary {
 public:
  // `rows` has a sparse X, and must outlive this. Throws BadInput for a value that is not allowed.
  SplitSummary(const DataRows& rows, bool centre, Extent extent = Extent::features);
  SplitSummary(const SplitSummary&) = delete;

  const SparseParts& parts() const { return own_parts_ ? *own_parts_ : x().parts(); }
  const SparseMatrix& x() const { return rows.data().x.entries(); }
  CentredParts centred() const { return {parts(), moments.origin, moments.offset}; }

  // `moments` with the Gram matrix.
  Moments with_gram() const;
  // The columns whose squares underflow although they vary.
  Indices faint_columns() const;

  const DataRows& rows;
  const Vector weights;
  // Its products have only the columns of the targets.
  Moments moments;
  // The upper part of the dense columns' Gram matrix, and each scattered column's products with
  // them. Both are about their mean.
  Matrix dense_gram, with_dense;

 private:
  // Returns the scattered columns that should have been dense.
  Indices summarise_parts(bool centre, Extent extent);

  std::optional<SparseParts> own_parts_;
  Indices faint_dense_;
};

}  // namespace ridgekit
