#pragma once

// All of chaku: the models of chaku.hpp, the tokenizers and chat of chat.hpp, and structured output. It needs PCRE2 and
// utf8proc.
#include "chaku/chaku.hpp"
#include "chaku/chat.hpp"
#include "chaku/chat/constraint.hpp"
