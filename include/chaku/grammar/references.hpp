#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "chaku/grammar/policy.hpp"

namespace chaku::detail::schema {

/// Follows each `$ref` within one schema: a pointer, an `$anchor` or an `$id`.
template <class = void>
class References {
 public:
  [[gnu::cold]] References(const Json& root, Budget& budget) : budget_(budget) {
    index(root, named_.emplace("", &root).first->first);
  }

  /// What the `$ref` of `schema` points to. Null if the policy leaves it out.
  [[gnu::cold]] const Json* resolve(const Json& schema, const Policy& policy) const {
    const std::string_view reference = string_in(field(schema, "$ref"));
    const std::string shown = "\"$ref\" " + in_quotes(reference);
    const std::size_t hash = std::min(reference.find('#'), reference.size());
    const auto base = bases_.find(&schema);
    const auto resource = named_.find(joined(base == bases_.end() ? "" : base->second, reference.substr(0, hash)));
    if (resource == named_.end()) {
      policy.give_up(schema, shown + ", which leads out of this schema,");
      return nullptr;
    }
    const std::string fragment = percent_decoded(reference.substr(std::min(hash + 1, reference.size())));
    const Json* const target = find(resource->first, *resource->second, fragment);
    if (target == nullptr) policy.fault(schema, shown + " points to nothing");
    return target;
  }

 private:
  const Json* find(const std::string& address, const Json& resource, const std::string& fragment) const try {
    if (fragment.empty() || fragment.starts_with('/')) return &resource.at(Json::json_pointer(fragment));
    const auto anchor = named_.find(concat(address, "#", fragment));
    return anchor == named_.end() ? nullptr : anchor->second;
  } catch (const Json::exception&) {
    return nullptr;
  }

  /// `base` is a key of `named_`.
  void index(const Json& json, std::string_view base) {
    if (!json.is_structured()) return;
    const std::string_view id = string_in(field(json, "$id"));
    const std::string_view anchor =
        id.starts_with('#') ? id.substr(1)
                            : string_in(field(json, json.contains("$anchor") ? "$anchor" : "$dynamicAnchor"));
    if (!id.empty() && !id.starts_with('#'))
      base = named_.emplace(joined(base, id.substr(0, id.find('#'))), &json).first->first;
    if (!anchor.empty()) named_.emplace(joined(base, "").append("#").append(anchor), &json);
    if (json.contains("$ref")) bases_[&json] = base;
    for (auto item = json.begin(); item != json.end(); ++item) {
      if (json.is_array() || (item.key() != "enum" && item.key() != "const")) index(*item, base);
    }
  }

  /// The address that `relative` means from `base`.
  std::string joined(std::string_view base, std::string_view relative) const {
    budget_.spend(4 * (base.size() + relative.size()));
    if (relative.empty()) return std::string(base);
    if (relative.find(':') != std::string_view::npos) return std::string(relative);
    if (relative.starts_with("./")) relative.remove_prefix(2);
    return concat(base.substr(0, relative.starts_with('/') ? base.find('/', base.find("//") + 2) : base.rfind('/') + 1),
                  relative);
  }

  static std::string percent_decoded(std::string_view text) {
    std::string decoded;
    for (std::size_t i = 0; i < text.size(); ++i) {
      unsigned char byte = 0;
      const char* const digits = text.data() + i + 1;
      const bool is_escape =
          text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
      decoded += is_escape ? static_cast<char>(byte) : text[i];
      if (is_escape) i += 2;
    }
    return decoded;
  }

  Budget& budget_;
  std::map<std::string, const Json*> named_;       // by their addresses
  std::map<const Json*, std::string_view> bases_;  // of the schemas that have a `$ref`
};

}  // namespace chaku::detail::schema
