#pragma once

#include <string_view>

#include "chaku/grammar/document.hpp"
#include "chaku/grammar/schema_options.hpp"

namespace chaku::detail::schema {

/// What becomes of a part of a schema that cannot be compiled: an error that names it, or it is left out.
struct Policy {
  bool is_strict() const { return mode == SchemaMode::strict; }
  bool is_lenient() const { return mode == SchemaMode::lenient; }

  /// If it returns, the caller leaves out that part.
  void give_up(const Json& location, std::string_view what) const {
    if (!is_lenient()) document.reject(ErrorCode::unsupported, location, concat(what, " is not supported"));
  }

  /// The same for a part that is malformed.
  void fault(const Json& location, std::string_view problem) const {
    if (!forgives_faults) document.reject(ErrorCode::bad_argument, location, problem);
  }

  const Document<>& document;
  SchemaMode mode = SchemaMode::exact;
  bool forgives_faults = false;  // as for a tool that is not strict, which the model may never call
  bool skips_negations = false;  // and conditions, which have them
};

}  // namespace chaku::detail::schema
