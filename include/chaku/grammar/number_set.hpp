#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "chaku/grammar/decimal.hpp"
#include "chaku/grammar/value_set.hpp"

namespace chaku::detail::schema {

/// Some numbers within a double's range. Each query leaves out those that are `taken`, too.
template <class = void>
class NumberSet {
 public:
  /// The numbers of one sign.
  struct Magnitudes {
    Decimal min{"5", -323};
    Decimal max{"17976931348623157", 309};
    std::vector<Decimal> listed{};  // sorted
  };

  NumberSet() = default;

  [[gnu::cold]] explicit NumberSet(const std::vector<Decimal>& listed)
      : has_zero_(false), is_listed_(true), is_all_(false) {
    for (const Decimal& number : listed) {
      has_zero_ = has_zero_ || number.is_zero();
      if (!number.is_zero()) signs_[number.is_negative ? 1 : 0].listed.push_back(number.with_sign(false));
    }
    for (Magnitudes& some : signs_) {
      std::sort(some.listed.begin(), some.listed.end(), Decimal::is_smaller);
      some.max = some.listed.empty() ? Decimal() : some.listed.back();
      if (!some.listed.empty()) some.min = some.listed.front();
    }
  }

  /// Keeps the numbers up to `limit`, or else those from it on.
  [[gnu::cold]] void bound(const Decimal& limit, bool is_upper) {
    Magnitudes& inward = signs_[is_upper ? 0 : 1];  // those whose magnitudes it bounds from above
    Magnitudes& outward = signs_[is_upper ? 1 : 0];
    const Decimal magnitude = limit.with_sign(false);
    if (limit.is_zero() || limit.is_negative != is_upper) {
      inward.max = std::min(inward.max, magnitude, Decimal::is_smaller);
    } else {
      inward.max = {};
      has_zero_ = false;
      outward.min = std::max(outward.min, magnitude, Decimal::is_smaller);
    }
    is_all_ = false;
  }

  void keep_multiples(const Factor& factor) {
    factor_ = factor;
    is_all_ = false;
  }

  /// It comes after `keep_multiples`.
  void exclude_multiples(const Factor& factor) {
    if (factor_ && factor.divides(factor_->value())) signs_[0].max = signs_[1].max = {};
    excluded_factors_.push_back(factor);
    is_all_ = false;
  }

  void exclude(ValueSet numbers) {
    excluded_ = std::move(numbers);
    is_all_ = is_all_ && excluded_.empty();
  }

  bool is_all() const { return is_all_; }
  bool has_only_integers() const {
    const auto are_integers = [](const Magnitudes& some) {
      return std::ranges::all_of(some.listed, [](const Decimal& number) { return number.size() <= number.point; });
    };
    return is_listed_ ? std::ranges::all_of(signs_, are_integers) : factor_ && factor_->exponent >= 0;
  }
  const std::optional<Factor>& factor() const { return factor_; }
  const Magnitudes& magnitudes(bool is_negative) const { return signs_[is_negative ? 1 : 0]; }

  bool contains(const Decimal& number, const ValueSet& taken) const {
    if (number.is_zero()) return has_zero_ && !is_excluded(number, taken);
    const Magnitudes& some = magnitudes(number.is_negative);
    return !Decimal::is_smaller(number, some.min) && !Decimal::is_smaller(some.max, number) &&
           (!is_listed_ || std::binary_search(some.listed.begin(), some.listed.end(), number, Decimal::is_smaller)) &&
           (!factor_ || factor_->divides(number)) && !is_excluded(number, taken);
  }

  /// The first number of this sign, away from zero, whose magnitude is at least `from`'s. Where numbers are dense
  /// there may be no first, and it is then one that agrees with that bound in `digits` digits.
  std::optional<Decimal> first(const Decimal& from, bool is_negative, int digits, const ValueSet& taken) const {
    const Magnitudes& some = magnitudes(is_negative);
    for (Decimal number = std::max(from, some.min, Decimal::is_smaller);
         !number.is_zero() && !Decimal::is_smaller(some.max, number); number = next(number, some, digits)) {
      number.is_negative = is_negative;
      if (contains(number, taken)) return number;
    }
    return std::nullopt;
  }

  bool has_any(const ValueSet& taken) const {
    return contains({}, taken) || first({}, false, 0, taken) || first({}, true, 0, taken);
  }

  /// How many there are, or `enough` if there are more.
  [[gnu::cold]] int count(int enough) const {
    const ValueSet& none = ValueSet::none();
    int found = contains({}, none) ? 1 : 0;
    for (const bool is_negative : {false, true}) {
      for (auto number = first({}, is_negative, 0, none); number && found < enough; ++found) {
        const Decimal after = next(*number, magnitudes(is_negative), 0);
        number = after.is_zero() ? std::nullopt : first(after, is_negative, 0, none);
        if (number && !is_listed_ && !factor_) return enough;
      }
    }
    return std::min(found, enough);
  }

 private:
  bool is_excluded(const Decimal& number, const ValueSet& taken) const {
    return (!excluded_.empty() && excluded_.contains(number.str())) ||
           (!taken.empty() && taken.contains(number.str())) ||
           std::ranges::any_of(excluded_factors_, [&](const Factor& factor) { return factor.divides(number); });
  }

  /// The next magnitude to try, or 0 at the end of a list.
  Decimal next(Decimal number, const Magnitudes& some, int digits) const {
    if (is_listed_) {
      const auto found = std::upper_bound(some.listed.begin(), some.listed.end(), number, Decimal::is_smaller);
      return found == some.listed.end() ? Decimal() : *found;
    }
    if (factor_) return factor_->next_multiple(number);
    digits = std::max({digits, number.size(), some.max.point == number.point ? some.max.size() : 0});
    for (const Factor& factor : excluded_factors_) digits = std::max(digits, number.point - factor.exponent);
    number.digits.append(digits - number.size(), '0') += '1';
    return number;
  }

  std::array<Magnitudes, 2> signs_;  // positive, negative
  std::optional<Factor> factor_;
  std::vector<Factor> excluded_factors_;
  ValueSet excluded_;
  bool has_zero_ = true;
  bool is_listed_ = false;
  bool is_all_ = true;
};

}  // namespace chaku::detail::schema
