#pragma once

// What a program needs to load a model and chat with it, which compiles sooner than text.hpp. It needs PCRE2 and
// utf8proc.
#include "chaku/chat/chat.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/language_model.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
