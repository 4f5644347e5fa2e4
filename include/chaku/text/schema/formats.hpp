#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/text/schema/limits.hpp"

namespace chaku::detail::schema {

/// A value of the keyword `format`. Each string that the pattern matches is of the format; rare forms are left out.
struct StringFormat {
  std::string_view name;
  std::string pattern;  // for the whole string; empty for any
  int max_length = unlimited;
};

[[gnu::cold]] inline std::vector<StringFormat> string_formats() {
  using std::string;
  const string fourth = "(0[48]|[2468][048]|[13579][26])";
  const string date = R"(((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d\d\d)-)"
                      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
                      fourth + "|" + fourth + "00)-02-29)";
  const string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const string hours = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,6}S))";
  const string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  const string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  const string domain = "(" + label + R"(\.)+[a-zA-Z]{2,})";
  const string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const string url_letter = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2}))";
  const string hex = "[0-9a-fA-F]";
  const auto uuid = [&](const string& version, const string& variant) {
    return hex + "{8}-" + hex + "{4}-" + version + hex + "{3}-" + variant + hex + "{3}-" + hex + "{12}";
  };
  const string group = hex + "{1,4}";
  const auto groups = [&](int most) {
    return most > 0 ? concat("(", group, "(:", group, "){0,", most - 1, "})?") : "";
  };
  string ipv6 = group + "(:" + group + "){7}";
  for (int before = 0; before < 8; ++before) ipv6 += "|" + groups(before) + "::" + groups(7 - before);
  return {{"date", date},
          {"time", time},
          {"date-time", date + "T" + time},
          {"duration", "P(" + days + "(" + hours + ")?|" + hours + R"(|\d{1,4}W))"},
          // These lengths keep each part within its own limit.
          {"email", R"(\w+([.+-]\w+)*@)" + domain, 64},
          {"hostname", label + R"((\.)" + label + ")*", 63},
          {"ipv4", octet + R"((\.)" + octet + "){3}"},
          {"ipv6", ipv6},
          {"uri", "https?://" + domain + R"((:[1-9]\d{0,3})?([/?])" + url_letter + "*)?(#" + url_letter + "*)?"},
          {"uuid", uuid(hex, hex)},
          {"uuid4", uuid("4", "[89abAB]")},
          // Pydantic's marks for bytes, secrets and paths, which any string is.
          {"binary", ""},
          {"password", ""},
          {"path", ""}};
}

/// Null if there is none of that name.
inline const StringFormat* find_format(std::string_view name) {
  static const std::vector<StringFormat> formats = string_formats();
  const auto found = std::ranges::find(formats, name, &StringFormat::name);
  return found == formats.end() ? nullptr : &*found;
}

}  // namespace chaku::detail::schema
