// What text.hpp adds to core.cpp, for chaku::compiled.
#include "chaku/text/chat.ipp"
#include "chaku/text/chat/message.ipp"
#include "chaku/text/chat/reply_stream.ipp"
#include "chaku/text/chat_format.ipp"
#include "chaku/text/language_model.ipp"
#include "chaku/text/text_stream.ipp"
#include "chaku/text/tokenizer.ipp"
