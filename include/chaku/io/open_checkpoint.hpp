#pragma once

#include "chaku/base/compiled.hpp"
#include "chaku/formats/model_source.hpp"
#include "chaku/io/checkpoint.hpp"
#include "chaku/io/load_options.hpp"

namespace chaku::detail {

/// Opens a GGUF file or a folder, with the options' adapter if they name one.
CHAKU_INLINE Checkpoint open_checkpoint(const ModelSource& source, const LoadOptions& options);

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/io/open_checkpoint.ipp"
#endif
