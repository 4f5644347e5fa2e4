#pragma once

#include <cstddef>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <string>

// The library has hundreds of messages. Each costs the compiler a list of addresses, and not a function of its own.
namespace chaku::detail {

using WritePiece = void (*)(std::ostream&, const void*);

template <class T>
void write_value(std::ostream& out, const void* value) {
  out << *static_cast<const T*>(value);
}
inline void write_text(std::ostream& out, const void* text) { out << static_cast<const char*>(text); }

template <class T>
inline constexpr WritePiece writer_of = write_value<T>;
template <std::size_t Size>
inline constexpr WritePiece writer_of<char[Size]> = write_text;

template <class... Pieces>
inline constexpr WritePiece writers_of[]{writer_of<Pieces>...};

/// Of the pieces of a message, which are of any types that a stream can write. They go with those types' `writers_of`.
using Addresses = std::initializer_list<const void*>;

[[gnu::noinline]] inline std::string join(const WritePiece* writers, Addresses pieces) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // or the stream would swallow std::bad_alloc, and give half of the text
  text.imbue(std::locale::classic());
  for (const void* const piece : pieces) (*writers++)(text, piece);
  return text.str();
}

/// The pieces as one string, whatever the process's locale.
template <class... Pieces>
[[gnu::always_inline]] inline std::string concat(const Pieces&... pieces) {
  return join(writers_of<Pieces...>, {&pieces...});
}

}  // namespace chaku::detail
