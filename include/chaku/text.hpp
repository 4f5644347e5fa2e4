#pragma once

// All of chaku: the models of chaku.hpp, with tokenizers and chat. It needs PCRE2 and utf8proc.
#include "chaku/chaku.hpp"
#include "chaku/text/chat.hpp"
#include "chaku/text/chat_format.hpp"
#include "chaku/text/constraint.hpp"
#include "chaku/text/language_model.hpp"
#include "chaku/text/tokenizer.hpp"
