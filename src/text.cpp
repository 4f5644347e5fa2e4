// What text.hpp adds to chaku.hpp, for chaku::compiled.
#include "chaku/chat/chat.ipp"
#include "chaku/chat/chat_format.ipp"
#include "chaku/chat/language_model.ipp"
#include "chaku/chat/message.ipp"
#include "chaku/chat/reply/reply_stream.ipp"
#include "chaku/tokenizer/text_stream.ipp"
#include "chaku/tokenizer/tokenizer.ipp"
