#pragma once

// All of chaku: the models of chaku.hpp, with tokenizers and chat. It needs PCRE2 and utf8proc.
#include "chaku/chaku.hpp"
#include "chaku/chat/chat.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/constraint.hpp"
#include "chaku/chat/language_model.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
