#pragma once

#include <string_view>

#include "chaku/base/compiled.hpp"
#include "chaku/chat/constraint_types.hpp"

namespace chaku::detail::schema {

/// The functions of `Constraint` that need grammar/. grammar/grammar.hpp says why it is a template.
template <class Void>
struct ConstraintCompiler<Void, void> {
  CHAKU_INLINE static Constraint json_schema(std::string_view schema, const SchemaOptions& options);
  CHAKU_INLINE static Constraint tool_calls(const ChatFormat& format, const ToolOptions& options);
  CHAKU_INLINE static bool accepts(const Constraint& constraint, std::string_view text);

 private:
  CHAKU_INLINE static Constraint::ApplyMask make_mask(const Constraint::Rules& rules, const MaskedSequence& sequence);
};

}  // namespace chaku::detail::schema

#ifndef CHAKU_COMPILED
#include "chaku/chat/constraint.ipp"
#endif
