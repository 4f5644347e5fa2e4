#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "chaku/base/types.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/constraint/masked_sequence.hpp"
#include "chaku/grammar/schema_options.hpp"

namespace chaku {

struct ToolOptions;

namespace detail::schema {
struct ReplyRules;

/// chat/constraint.hpp has the specialisation that does the work.
template <class Void, class = void>
struct ConstraintCompiler {
  static_assert(!std::is_void_v<Void>, "to make a chaku::Constraint, include <chaku/text.hpp>");
};
}  // namespace detail::schema

/// What a reply must be: JSON, or calls of tools. See `TextOptions::constraint`. It is immutable; copies share it,
/// and so may threads. The functions are templates only so that a program which calls none does not compile them.
class Constraint {
 public:
  /// JSON that is valid for a JSON Schema. Throws `bad_argument` if the schema is malformed, passes a limit or admits
  /// nothing, and `unsupported`, with the keyword and its path, if a part of it cannot be enforced and the mode is
  /// not `lenient`.
  template <class Void = void>
  static Constraint json_schema(std::string_view schema, const SchemaOptions& options = {}) {
    return detail::schema::ConstraintCompiler<Void>::json_schema(schema, options);
  }

  /// Any JSON value.
  template <class Void = void>
  static Constraint any_json() {
    return json_schema<Void>("true");
  }

  /// Any JSON object.
  template <class Void = void>
  static Constraint json_object() {
    return json_schema<Void>(R"({"type": "object"})");
  }

  /// A reply whose calls are in the format's form, with arguments that are valid for their tool's `parameters`. Those
  /// are compiled in the `strict` mode if the tool has `"strict": true`, and otherwise in the `lenient` one. Throws
  /// `unsupported` if the format writes calls in a form that no dialect reads.
  template <class Void = void>
  static Constraint tool_calls(const ChatFormat& format, const ToolOptions& options) {
    return detail::schema::ConstraintCompiler<Void>::tool_calls(format, options);
  }

  /// Whether this whole text could be generated, after any reasoning. A marker is given as its text.
  template <class Void = void>
  bool accepts(std::string_view text) const {
    return detail::schema::ConstraintCompiler<Void>::accepts(*this, text);
  }

 private:
  friend class LanguageModel;
  template <class, class>
  friend struct detail::schema::ConstraintCompiler;

  using Rules = std::shared_ptr<const detail::schema::ReplyRules>;
  /// As `edit_logits`. It returns whether the text is free there, as it is in reasoning but not within a call.
  using ApplyMask = std::function<bool(std::span<const Token>, std::span<float>)>;
  using MakeMask = ApplyMask (*)(const Rules&, const detail::schema::MaskedSequence&);

  Constraint(Rules rules, MakeMask make_mask) : rules_(std::move(rules)), make_mask_(make_mask) {}

  ApplyMask mask(const detail::schema::MaskedSequence& sequence) const { return make_mask_(rules_, sequence); }

  Rules rules_;
  MakeMask make_mask_;  // a pointer, so that a program which makes no constraint has none of the code
};

/// Whether a reply calls tools.
enum class ToolChoice {
  automatic,  ///< the model chooses
  none,
  required
};

/// What a reply may do with tools.
struct ToolOptions {
  std::string tools{};  ///< a JSON array, as `PromptOptions::tools`
  ToolChoice choice = ToolChoice::automatic;
  std::string name{};                  ///< if set, this tool must be called
  bool parallel = true;                ///< whether there may be more than one call
  std::optional<Constraint> answer{};  ///< the JSON that a reply with no call must be; unset for any text
};

}  // namespace chaku
