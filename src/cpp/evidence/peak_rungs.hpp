// The ladder of a Newton search. One rung serves a whole climb, so that its values are comparable.
#pragma once

#include "evidence/surface.hpp"

namespace ridgekit {

using MakeSurface = FunctionRef<std::unique_ptr<Surface>()>;

// The Cholesky rung climbs `on_gram`, which may be null, and the careful one `on_root`. Without
// that, the result is empty where the first cannot be trusted.
std::optional<Peak> peak_on_ladder(Form form, MakeSurface on_gram,
                                   std::optional<MakeSurface> on_root = {});

}  // namespace ridgekit
