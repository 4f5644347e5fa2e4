#pragma once

#include "chaku/base/compiled.hpp"
#include "chaku/io/load_options.hpp"
#include "chaku/model/model.hpp"
#include "chaku/model/parts.hpp"

namespace chaku::detail {

/// Builds the public layers that `config` calls for, from the tensors of `source`. Before it reads any, it throws
/// unless the shape is one that `fixed` allows.
CHAKU_INLINE ModelParts assemble(const Config& config, const TensorSource& source, const LoadOptions& options,
                                 const Shape& fixed = {});

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/io/assemble.ipp"
#endif
