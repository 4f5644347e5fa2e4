#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/base/compiled.hpp"
#include "chaku/base/types.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/constraint/masked_sequence.hpp"
#include "chaku/grammar/schema_options.hpp"

namespace chaku {

struct ToolOptions;

namespace detail::schema {
struct ReplyRules;
}

/// What a reply must be: JSON, or calls of tools. See `TextOptions::constraint`. It is immutable; copies share it,
/// and so may threads.
class Constraint {
 public:
  /// JSON that is valid for a JSON Schema. Throws `bad_argument` if the schema is malformed, passes a limit or admits
  /// nothing, and `unsupported`, with the keyword and its path, if a part of it cannot be enforced and the mode is
  /// not `lenient`.
  CHAKU_INLINE static Constraint json_schema(std::string_view schema, const SchemaOptions& options = {});

  /// Any JSON value.
  CHAKU_INLINE static Constraint any_json();

  /// Any JSON object.
  CHAKU_INLINE static Constraint json_object();

  /// A reply whose calls are in the format's form, with arguments that are valid for their tool's `parameters`. Those
  /// are compiled in the `strict` mode if the tool has `"strict": true`, and otherwise in the `lenient` one. Throws
  /// `unsupported` if the format writes calls in a form that no dialect reads.
  CHAKU_INLINE static Constraint tool_calls(const ChatFormat& format, const ToolOptions& options);

  /// Whether this whole text could be generated, after any reasoning. A marker is given as its text.
  CHAKU_INLINE bool accepts(std::string_view text) const;

 private:
  friend class LanguageModel;

  using Rules = std::shared_ptr<const detail::schema::ReplyRules>;
  using EditLogits = std::function<void(std::span<const Token>, std::span<float>)>;

  CHAKU_INLINE explicit Constraint(Rules rules);

  EditLogits mask(const detail::schema::MaskedSequence& sequence) const { return make_mask_(rules_, sequence); }

  Rules rules_;
  // A pointer, so that a program which makes no constraint has none of the code.
  EditLogits (*make_mask_)(const Rules&, const detail::schema::MaskedSequence&);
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

#ifndef CHAKU_COMPILED
#include "chaku/chat/constraint.ipp"
#endif
