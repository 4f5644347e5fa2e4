#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/grammar/patterns.hpp"

// The values of the keyword `format`, each after the grammar of its RFC.
namespace chaku::detail::schema {

struct StringFormat {
  std::string name;
  std::string pattern;  // without its anchors
  int max_length = unlimited;
};

namespace formats {

inline constexpr const char* hex = "[0-9a-fA-F]";
inline constexpr const char* ipv4 = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)){3})";

/// RFC 3339. A leap second is allowed only in UTC. A duration may skip units and have a fraction, as in ISO 8601.
template <class = void>
[[gnu::cold]] std::vector<StringFormat> of_time() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string date =
      R"(((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d\d\d)-)"
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
      fourth + "|" + fourth + "00)-02-29)";
  const std::string time = R"((([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))"
                           R"(|23:59:60(\.\d+)?([Zz]|[+-]00:00)))";
  return {{"date", date},
          {"time", time},
          {"date-time", date + "[Tt]" + time},
          {"duration", R"((?!.*[PT]$)P((\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?|\d+W))"}};
}

/// RFC 4291.
template <class = void>
[[gnu::cold]] std::string ipv6() {
  const std::string group = concat(hex, "{1,4}");
  const auto groups = [&](int most) {
    return most > 0 ? concat("(", group, "(:", group, "){0,", most - 1, "})?") : "";
  };
  std::string whole = concat("(", group, ":){7}", group);
  std::string before_ipv4 = concat("(", group, ":){6}");
  for (int before = 0; before < 8; ++before) {
    whole += concat("|", groups(before), "::", groups(7 - before));
    if (before < 6) before_ipv4 += concat("|", groups(before), "::(", group, ":){0,", 5 - before, "}");
  }
  return concat("(", whole, "|(", before_ipv4, ")", ipv4, ")");
}

/// RFC 1123, and RFC 5321's `Mailbox`.
template <class = void>
[[gnu::cold]] std::vector<StringFormat> of_hosts() {
  const auto dotted = [](std::string_view part) { return concat(part, R"((\.)", part, ")*"); };
  const std::string local = concat("(", dotted(R"([\w!#$%&'*+/=?^`{|}~-]+)"), R"(|"([ !#-\[\]-~]|\\[ -~])*"))");
  const std::string domain = dotted(R"([a-zA-Z\d](-*[a-zA-Z\d])*)");
  return {{"ipv4", ipv4},
          {"ipv6", ipv6()},
          {"hostname", dotted(R"([a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?)"), 253},
          {"email", concat(local, "@(", domain, R"(|\[()", ipv4, "|IPv6:", ipv6(), R"()\]))")}};
}

/// RFC 3986; with `more` characters anywhere and `more_in_query`, RFC 3987.
template <class = void>
[[gnu::cold]] std::vector<StringFormat> of_links(const char* name, const char* more, const char* more_in_query) {
  const auto letter = [&](std::string_view others) {
    return concat(R"(([\w.~!$&'()*+,;=)", more, others, "-]|%", hex, "{2})");
  };
  const std::string authority = concat("(", letter(":"), R"(*@)?(\[()", ipv6(), "|[vV]", hex,
                                       R"(+\.[\w.~!$&'()*+,;=:-]+)\]|)", letter(""), R"(*)(:\d*)?)");
  const std::string path = concat("(/", letter(":@/"), "*)?");
  const std::string rooted = concat("//", authority, path, "|/(", letter(":@"), letter(":@/"), "*)?|");
  const std::string scheme = R"([a-zA-Z][a-zA-Z\d+.-]*:)";
  const std::string end = concat(R"((\?)", letter(concat(":@/?", more_in_query)), "*)?(#", letter(":@/?"), "*)?");
  const std::string rootless = concat(letter(":@"), letter(":@/"), "*");
  return {{name, concat(scheme, "(", rooted, "|", rootless, ")", end)},
          {concat(name, "-reference"),
           concat("((", scheme, ")?(", rooted, ")|", scheme, rootless, "|", letter("@"), "+", path, ")", end)}};
}

template <class = void>
[[gnu::cold]] std::vector<StringFormat> all() {
  constexpr const char* international = "\u00A0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\U00010000-\U000EFFFD";
  constexpr const char* private_use = "\uE000-\uF8FF\U000F0000-\U0010FFFD";
  const std::string pointer = "(/([^/~]|~[01])*)*";
  const std::string letter = concat(R"((\w|%)", hex, "{2})");
  const std::string variable = concat(letter, R"((\.?)", letter, R"()*(:[1-9]\d{0,3}|\*)?)");
  const auto uuid = [](std::string_view version, const char* variant) {
    return concat(hex, "{8}-", hex, "{4}-", version, hex, "{3}-", variant, hex, "{3}-", hex, "{12}");
  };
  std::vector<StringFormat> list{
      {"uuid", uuid(hex, hex)},
      {"json-pointer", pointer},
      {"relative-json-pointer", concat(R"((0|[1-9]\d*)(#|)", pointer, ")")},
      {"uri-template", concat(R"(([!#$&-;=?-\[\]_a-z~)", international, private_use, "]|%", hex,
                              R"({2}|\{[+#./;?&=,!@|]?)", variable, "(,", variable, R"()*\})*)")}};
  for (int version = 1; version <= 8; ++version) {  // Pydantic's
    list.push_back({concat("uuid", version), uuid(concat(version), "[89abAB]")});
  }
  for (const auto& some :
       {of_time(), of_hosts(), of_links("uri", "", ""), of_links("iri", international, private_use)}) {
    list.insert(list.end(), some.begin(), some.end());
  }
  return list;
}

}  // namespace formats

/// Whether JSON Schema defines it, but no pattern can check it.
inline bool is_irregular_format(std::string_view name) {
  return name == "regex" || name == "idn-email" || name == "idn-hostname";
}

/// Null if there is none of that name.
template <class = void>
const StringFormat* find_format(std::string_view name) {
  static const std::vector<StringFormat> list = formats::all();
  for (const StringFormat& format : list) {
    if (format.name == name) return &format;
  }
  return nullptr;
}

/// Each format is compiled once in a process.
template <class = void>
[[gnu::cold]] Strings strings_of(const StringFormat& format) {
  static std::mutex mutex;
  static std::map<const StringFormat*, Strings> compiled;
  const std::lock_guard lock(mutex);
  Strings& strings = compiled[&format];
  Budget budget;
  if (!strings) strings = Patterns<>().matching(concat("^", format.pattern, "$"), budget);
  return strings;
}

}  // namespace chaku::detail::schema
