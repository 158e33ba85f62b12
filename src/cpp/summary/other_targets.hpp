// The summary of new targets on rows whose X has been summarised already.
#pragma once

#include "summary/data_rows.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// `rows` has the X and the weights of `known`, and must outlive the result. With Extent::none the
// products are just X'MY, which saves a copy of the Gram matrix: only cross() may be read.
Summary summarise_targets(const Moments& known, const DataRows& rows, Extent extent);

}  // namespace ridgekit
