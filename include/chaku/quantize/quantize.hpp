#pragma once

#include <filesystem>

#include "chaku/base/compiled.hpp"
#include "chaku/formats/model_source.hpp"
#include "chaku/quantize/options.hpp"

namespace chaku {

/// Writes the model to `file`, with its tokenizer, its chat template and its settings. It works a layer at a time.
/// The file appears whole or not at all, and an old one stays until then. See docs/quantize.md.
CHAKU_INLINE QuantizeResult quantize(const ModelSource& source, const std::filesystem::path& file,
                                     const QuantizeOptions& options = {});

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/quantize/quantize.ipp"
#endif
