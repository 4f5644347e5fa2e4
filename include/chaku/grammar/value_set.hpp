#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace chaku::detail::schema {

/// The *canonical* text of a string is a quote, and then its characters without escapes. That of a number is
/// `Decimal::str`, and that of a boolean or null its JSON.
inline std::string canonical(std::string_view characters) { return std::string(1, '"').append(characters); }

/// Some values, by their canonical texts. A copy shares them, and the first `insert` after `merge` copies nothing.
class ValueSet {
 public:
  ValueSet() = default;

  template <class = void>
  explicit ValueSet(std::vector<std::string> texts) {
    std::sort(texts.begin(), texts.end());
    texts.erase(std::unique(texts.begin(), texts.end()), texts.end());
    if (!texts.empty()) sorted_ = std::make_shared<const Texts>(std::move(texts));
  }

  static const ValueSet& none() {
    static const ValueSet set;
    return set;
  }

  std::size_t size() const { return (sorted_ ? sorted_->size() : 0) + (latest_.empty() ? 0 : 1); }
  bool empty() const { return !sorted_ && latest_.empty(); }
  bool contains(std::string_view text) const { return latest_ == text || first_from(text) == text; }
  bool has_prefix(std::string_view text) const {
    return latest_.starts_with(text) || first_from(text).starts_with(text);
  }

  template <class = void>
  void insert(std::string text) {
    merge();
    latest_ = std::move(text);
  }

  template <class = void>
  void merge() {
    if (latest_.empty()) return;
    Texts texts = sorted_ ? *sorted_ : Texts();
    const auto place = std::lower_bound(texts.begin(), texts.end(), latest_);
    texts.insert(place, std::exchange(latest_, {}));
    sorted_ = std::make_shared<const Texts>(std::move(texts));
  }

 private:
  using Texts = std::vector<std::string>;

  std::string_view first_from(std::string_view text) const {
    if (!sorted_) return {};
    const auto found = std::lower_bound(sorted_->begin(), sorted_->end(), text);
    return found == sorted_->end() ? std::string_view() : *found;
  }

  std::shared_ptr<const Texts> sorted_;
  std::string latest_;
};

}  // namespace chaku::detail::schema
