#pragma once

#include <map>
#include <string>

#include "server/chat_input.hpp"

namespace programs::responses {

/// A request's tools. A model knows only functions with one name each, so a tool in a namespace gets both names joined,
/// and a custom tool, whose input is plain text, is a function of that one string.
class Tools {
 public:
  /// What a client calls a tool.
  struct Tool {
    std::string name;
    std::string space{};  ///< its namespace; empty for none
    bool is_custom = false;
  };

  /// Reads `tools`, `tool_choice` and `parallel_tool_calls` into `input`.
  Tools(Fields& fields, ChatInput& input);

  /// The tool of a function that the model has called.
  Tool called(const std::string& function) const;

  /// The function for an object that has a `name`, and perhaps a `namespace`.
  static std::string function_name(Fields& mention);
  /// A custom tool's input as its function's arguments, and back. The input is empty if they are cut short.
  static std::string to_arguments(const std::string& input);
  static std::string to_input(const std::string& arguments);

 private:
  void add(Fields& tool, const std::string& space, const std::string& about_space, ChatInput& input);

  std::map<std::string, Tool> by_function_;
};

}  // namespace programs::responses
