// Rows whose noise is a first-order autoregression, whitened as they are read (Prais and Winsten).
#pragma once

#include "summary/whitened_data.hpp"

namespace ridgekit {

// `weights` are empty if all are 1.
std::unique_ptr<Whitening> whiten_autoregression(double rho, Index n_rows, const Vector& weights);

}  // namespace ridgekit
