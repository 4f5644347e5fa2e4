#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/chat/message_json.hpp"

namespace chaku::detail {

/// What a schema allows a value to be, as far as that tells a string from the same text as a literal.
struct ValueTypes {
  enum Type : unsigned {
    null = 1,
    boolean = 2,
    integer = 4,
    fraction = 8,
    string = 16,
    array = 32,
    object = 64,
    any = 127
  };

  unsigned types = any;
  std::vector<std::string> strings{};  ///< those that it lists

  bool allows(Type type) const { return (types & type) != 0; }

  /// The type of a value, from its JSON or the first character of that.
  static Type of(std::string_view json) {
    constexpr Type by_letter[] = {null, boolean, boolean, string, array, object};
    if (const std::size_t at = std::string_view("ntf\"[{").find(json.front()); at != std::string_view::npos)
      return by_letter[at];
    return json.find_first_of(".eE") == std::string_view::npos ? integer : fraction;
  }
};

/// The tools that a reply may call.
class ToolSchemas {
 public:
  /// `tools` is as in `PromptOptions`.
  [[gnu::cold]] explicit ToolSchemas(std::string_view tools) {
    const jinja::Value list = read_tools(tools);
    if (!list.has_items()) return;
    for (const jinja::Value& tool : list.items()) {
      names_.push_back(text_member(function_of(tool), U"name"));
      parameters_.push_back(member(function_of(tool), U"parameters"));
    }
  }

  const std::vector<std::string>& names() const { return names_; }

  /// Any type, where the tool or the key is unknown or the schema does not say.
  [[gnu::cold]] ValueTypes types_of(std::string_view tool, std::string_view key) const {
    std::size_t index = 0;
    while (index < names_.size() && names_[index] != tool) ++index;
    if (index == names_.size()) return {};
    Walk walk{parameters_[index], jinja::to_text(key)};
    const unsigned types = walk.combined(walk.root, &Walk::of_property, 0);
    return {types == 0 || types == Walk::silent ? ValueTypes::any : types & ValueTypes::any, std::move(walk.strings)};
  }

 private:
  /// Finds the types of one argument. Each function gives a set of them.
  struct Walk {
    using OwnTypes = unsigned (Walk::*)(const jinja::Value& schema, int depth);
    /// Any type, from an object's schema that does not have the key. A union's other branches then decide.
    static constexpr unsigned silent = 2 * ValueTypes::any + 1;

    const jinja::Value& root;
    jinja::Text key;
    std::vector<std::string> strings{};
    int steps_left = 1000;  // references may form cycles

    /// What `own` makes of the schema's own keywords, narrowed by the schemas that it refers to or combines.
    [[gnu::cold]] unsigned combined(const jinja::Value& schema, OwnTypes own, int depth) {
      if (!schema.is(jinja::Type::dict) || depth > 32 || --steps_left < 0) return ValueTypes::any;
      unsigned types = (this->*own)(schema, depth);
      if (const jinja::Value pointer = member(schema, U"$ref"); pointer.is_string())
        types &= combined(resolved(jinja::to_utf8(pointer.text())), own, depth + 1);
      for (const jinja::Value& part : items(schema, U"allOf")) types &= combined(part, own, depth + 1);
      for (const jinja::View keyword : {U"anyOf", U"oneOf"}) {
        unsigned some = 0;
        for (const jinja::Value& branch : items(schema, keyword)) {
          const unsigned one = combined(branch, own, depth + 1);
          if (one != silent) some |= one;
        }
        if (some != 0) types &= some;
      }
      return types;
    }

    [[gnu::cold]] unsigned of_property(const jinja::Value& object, int depth) {
      const jinja::Value properties = member(object, U"properties");
      jinja::Value schema = properties.is(jinja::Type::dict) ? member(properties, key) : nullptr;
      if (!schema.is(jinja::Type::dict) && !member(object, U"patternProperties").is_defined())
        schema = member(object, U"additionalProperties");
      return schema.is(jinja::Type::dict) ? combined(schema, &Walk::of_value, depth + 1) : silent;
    }

    [[gnu::cold]] unsigned of_value(const jinja::Value& schema, int /*depth*/) {
      constexpr jinja::View names[] = {U"null", U"boolean", U"integer", U"number", U"string", U"array", U"object"};
      unsigned named = 0;
      for (const jinja::Value& name : items(schema, U"type")) {
        for (unsigned bit = 0; bit < std::size(names); ++bit)
          named |= name.is_string() && name.text() == names[bit] ? 1U << bit : 0;
      }
      if ((named & ValueTypes::fraction) != 0) named |= ValueTypes::integer;
      if (named != 0 && member(schema, U"nullable").is_true()) named |= ValueTypes::null;  // OpenAPI's keyword
      jinja::List values = items(schema, U"enum");
      if (const jinja::Value* const only = jinja::lookup(schema.dict(), U"const")) values = {*only};
      unsigned listed = 0;
      for (const jinja::Value& value : values) {
        listed |= ValueTypes::of(jinja::to_json(value));
        if (value.is_string()) strings.push_back(jinja::to_utf8(value.text()));
      }
      return (named != 0 ? named : ValueTypes::any) & (listed != 0 ? listed : ValueTypes::any);
    }

    /// A keyword's list, or its one value.
    [[gnu::cold]] static jinja::List items(const jinja::Value& schema, jinja::View keyword) {
      const jinja::Value value = member(schema, keyword);
      return value.is(jinja::Type::list) ? value.items() : value.is_defined() ? jinja::List{value} : jinja::List();
    }

    /// None, unless it points into the same schema.
    [[gnu::cold]] jinja::Value resolved(std::string_view pointer) const {
      if (pointer != "#" && !pointer.starts_with("#/")) return nullptr;
      jinja::Value value = root;
      for (pointer.remove_prefix(1); !pointer.empty();) {
        const std::string_view step = pointer.substr(1, pointer.find('/', 1) - 1);
        pointer.remove_prefix(1 + step.size());
        jinja::Value next = nullptr;
        if (value.is(jinja::Type::dict)) {
          next = member(value, jinja::to_text(replace_all(replace_all(step, "~1", "/"), "~0", "~")));
        } else if (std::size_t index = SIZE_MAX; value.is(jinja::Type::list)) {
          std::from_chars(step.data(), step.data() + step.size(), index);
          if (index < value.items().size()) next = value.items()[index];
        }
        value = next;
      }
      return value;
    }
  };

  std::vector<std::string> names_;
  jinja::List parameters_;
};

}  // namespace chaku::detail
