#pragma once

namespace chaku {

/// How closely a constraint follows its schema.
enum class SchemaMode {
  /// Every valid value, and no other. A keyword that cannot be enforced is an error.
  exact,
  /// As `exact`, but such a keyword is left out, and the rest still holds. It is OpenAI's `"strict": false`.
  lenient,
  /// As `exact`, but it steers the model to the plainest values: no unlisted properties, the schema's order
  /// where all are required, integers as digits alone, and no needless escape in a name or a constant. It is OpenAI's
  /// `"strict": true`.
  strict
};

/// How a JSON Schema is compiled.
struct SchemaOptions {
  SchemaMode mode = SchemaMode::exact;
};

}  // namespace chaku
