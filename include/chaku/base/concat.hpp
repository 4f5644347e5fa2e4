#pragma once

#include <cstdint>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <string>

namespace chaku::detail {

/// A reference to anything that a stream can write, with its type erased. The library has hundreds of messages, and
/// with this each costs the compiler a list of pointers, not a function of its own.
class Piece {
 public:
  Piece(const char* text) : Piece(reinterpret_cast<std::uintptr_t>(text), write_text) {}

  template <class T>
  Piece(const T& value) : Piece(reinterpret_cast<std::uintptr_t>(&value), write_value<T>) {}

  void write_to(std::ostream& out) const { write_(out, address_); }

 private:
  using Write = void (*)(std::ostream&, std::uintptr_t);

  Piece(std::uintptr_t address, Write write) : address_(address), write_(write) {}

  // NOLINTBEGIN(performance-no-int-to-ptr): a manipulator is a function, whose address no `void*` may hold
  static void write_text(std::ostream& out, std::uintptr_t address) { out << reinterpret_cast<const char*>(address); }
  template <class T>
  static void write_value(std::ostream& out, std::uintptr_t address) {
    out << *reinterpret_cast<const T*>(address);
  }
  // NOLINTEND(performance-no-int-to-ptr)

  std::uintptr_t address_;
  Write write_;
};

[[gnu::noinline]] inline std::string join(std::initializer_list<Piece> pieces) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // or the stream would swallow std::bad_alloc, and give half of the text
  text.imbue(std::locale::classic());
  for (const Piece& piece : pieces) piece.write_to(text);
  return text.str();
}

/// The pieces as one string, whatever the process's locale.
template <class... Pieces>
[[gnu::always_inline]] inline std::string concat(const Pieces&... pieces) {
  return join({pieces...});
}

}  // namespace chaku::detail
