#pragma once

#include "arguments.hpp"
#include "chaku/engine.hpp"

// The library's options, from keyword arguments. options.py lists the same names.
namespace chaku::python {

/// From `cancel`: a callback, or `True` for Ctrl-C alone.
Cancel read_cancel(const Arguments& given);
/// A callback that gets a piece of text.
OnText read_on_text(const Arguments& given, const char* name);
PromptEnd read_prompt_end(const Arguments& given);

LoadOptions read_load_options(const Arguments& given);
SessionOptions read_session_options(const Arguments& given);
SamplerOptions read_sampler_options(const Arguments& given);
GenerateOptions read_generate_options(const Arguments& given);
TextOptions read_text_options(const Arguments& given);
PromptOptions read_prompt_options(const Arguments& given);
ChatOptions read_chat_options(const Arguments& given);
EmbedOptions read_embed_options(const Arguments& given);
EngineOptions read_engine_options(const Arguments& given);
Request read_request(const Arguments& given);

}  // namespace chaku::python
