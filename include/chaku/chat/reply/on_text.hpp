#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <type_traits>
#include <utility>

namespace chaku {

/// A `std::function` for a callback that returns nothing, or else a `bool`: whether to go on.
template <class... Arguments>
class TextCallback : public std::function<bool(Arguments...)> {
  using Base = std::function<bool(Arguments...)>;

 public:
  TextCallback() = default;
  TextCallback(std::nullptr_t) {}

  template <class Function>
    requires(!std::is_same_v<Function, TextCallback> && std::is_invocable_v<Function&, Arguments...>)
  TextCallback(Function function) : Base(adapt(std::move(function))) {}

  /// An empty one goes on.
  bool operator()(Arguments... arguments) const { return !*this || Base::operator()(arguments...); }

 private:
  template <class Function>
  static Base adapt(Function function) {
    if constexpr (std::is_same_v<std::invoke_result_t<Function&, Arguments...>, bool>) {
      return function;
    } else {
      std::function<void(Arguments...)> show = std::move(function);
      if (!show) return {};
      return [show = std::move(show)](Arguments... arguments) {
        show(arguments...);
        return true;
      };
    }
  }
};

/// Sees the text as it grows, in whole UTF-8 characters. If it returns false, generation stops, and it is not called
/// again. It must not change the session that is generating.
using OnText = TextCallback<std::string_view>;

}  // namespace chaku
