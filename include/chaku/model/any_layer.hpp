#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "chaku/model/decoder_layer.hpp"

namespace chaku {

/// What can stand in a decoder's stack: a type whose `forward` updates the hidden states of a batch, [tokens, hidden].
/// It must not change once it is in a model, and passes on several threads may call it. It may also have:
///
///   CacheShape cache_shape() const              if it uses a KV cache, to which it then appends each row once
///   void fill_cache(Pass&, Rows, Batch&) const  only what `forward` does to the cache. In the last layer it takes
///                                               the place of `forward` for tokens whose logits nobody wants.
///   std::uint64_t fingerprint() const           `fingerprint_of` all its weights and settings. Without it, a saved
///                                               session opens only with this very layer, and so not after a restart.
///   std::size_t weight_bytes() const            for `Model::weight_bytes`
///
/// An inherited `fill_cache` or `fingerprint` counts only if `forward` is inherited from the same class.
template <class L>
concept Layer = requires(const L& layer, Pass& pass, Rows x, Batch& batch) {
  { layer.forward(pass, x, batch) } -> std::same_as<void>;
};

struct GemmaLayer;
struct ExpertLayer;

namespace detail {

template <class Class, class Member>
std::type_identity<Class> owner_of(Member Class::*);

/// Whether a member that `Owner` declares describes the `forward` that `L` runs.
template <class L, class Owner>
concept DescribesForward =
    std::same_as<Owner, std::type_identity<L>> || std::same_as<Owner, decltype(owner_of(&L::forward))>;

template <class L>
inline constexpr bool is_decoder_layer = false;
template <Shape S>
inline constexpr bool is_decoder_layer<DecoderLayer<S>> = true;

/// A number for each of the library's own layers, and else 0. It stands for the type, and unlike an address or a name
/// it is the same in each shared library and with each compiler. Fingerprints depend on it.
template <class L>
inline constexpr int library_layer = 0;
template <>
inline constexpr int library_layer<DecoderLayer<>> = 1;
template <>
inline constexpr int library_layer<GemmaLayer> = 2;
template <>
inline constexpr int library_layer<ExpertLayer> = 3;

/// Its address identifies the type, and needs no RTTI.
template <class L>
inline char type_tag = 0;

/// Some text that holds the type's name, and is the same in each run.
template <class L>
std::string_view type_name() {
  return __PRETTY_FUNCTION__;
}

/// A fingerprint for something whose behaviour cannot be known: no other object, in this run or another, has it.
inline std::uint64_t unique_fingerprint(const void* object) {
  return fingerprint_of(reinterpret_cast<std::uintptr_t>(object), ::getpid(),
                        std::chrono::system_clock::now().time_since_epoch().count(),
                        std::chrono::steady_clock::now().time_since_epoch().count());
}

}  // namespace detail

/// A layer of any type, as a model holds it. Copies share it.
class AnyLayer {
 public:
  template <Layer L>
    requires(!std::same_as<L, AnyLayer>)
  AnyLayer(L layer) {
    if constexpr (detail::is_decoder_layer<L> || detail::library_layer<L> != 0) layer.check_sizes();
    if constexpr (detail::is_decoder_layer<L>) {
      hold(DecoderLayer<>(std::move(layer)));  // every shape runs the same code
    } else {
      hold(std::move(layer));
    }
  }

  void forward(Pass& pass, Rows x, Batch& batch) const { forward_(layer_.get(), pass, x, batch); }
  /// The layer's own or, if it has none, its `forward` on a copy of `x`.
  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    if (has_fill_cache()) return fill_cache_(layer_.get(), pass, x, batch);
    const Scratch copy(pass, x.rows, x.cols);
    std::copy(x.data, x.row(x.rows), copy.data);
    forward(pass, copy, batch);
  }
  CacheShape cache_shape() const { return cache_shape_; }
  std::size_t weight_bytes() const { return weight_bytes_; }
  std::uint64_t fingerprint() const { return fingerprint_(*this); }

  bool has_fill_cache() const { return fill_cache_ != nullptr; }
  /// Whether the type has a `fingerprint` of its own.
  bool has_fingerprint() const { return unique_fingerprint_ == 0; }

  /// The layer, if it is an `L`, and else null. A `DecoderLayer` of any shape is held as a `DecoderLayer<>`.
  template <class L>
  const L* get_if() const {
    return type_ == tag_of<L>() ? static_cast<const L*>(layer_.get()) : nullptr;
  }

 private:
  using Run = void (*)(const void*, Pass&, Rows, Batch&);

  template <class L>
  static std::uintptr_t tag_of() {
    return detail::library_layer<L> != 0 ? detail::library_layer<L>
                                         : reinterpret_cast<std::uintptr_t>(&detail::type_tag<L>);
  }

  template <class L>
  void hold(L layer) {
    if constexpr (requires { layer.cache_shape(); }) cache_shape_ = layer.cache_shape();
    if constexpr (requires { layer.weight_bytes(); }) weight_bytes_ = layer.weight_bytes();
    layer_ = std::make_shared<const L>(std::move(layer));
    type_ = tag_of<L>();
    forward_ = [](const void* held, Pass& pass, Rows x, Batch& batch) {
      static_cast<const L*>(held)->forward(pass, x, batch);
    };
    if constexpr (requires { requires detail::DescribesForward<L, decltype(detail::owner_of(&L::fill_cache))>; }) {
      fill_cache_ = [](const void* held, Pass& pass, Rows x, Batch& batch) {
        static_cast<const L*>(held)->fill_cache(pass, x, batch);
      };
    }
    // Two types may hold the same weights and do different things with them, so the type counts too.
    if constexpr (detail::library_layer<L> != 0) {
      fingerprint_ = [](const AnyLayer& self) { return fingerprint_of(detail::library_layer<L>, *self.get_if<L>()); };
    } else if constexpr (requires {
                           requires detail::DescribesForward<L, decltype(detail::owner_of(&L::fingerprint))>;
                         }) {
      fingerprint_ = [](const AnyLayer& self) { return fingerprint_of(detail::type_name<L>(), *self.get_if<L>()); };
    } else {
      unique_fingerprint_ = detail::unique_fingerprint(layer_.get()) | 1;
      fingerprint_ = [](const AnyLayer& self) { return self.unique_fingerprint_; };
    }
  }

  std::shared_ptr<const void> layer_;
  std::uintptr_t type_ = 0;
  Run forward_ = nullptr;
  Run fill_cache_ = nullptr;
  std::uint64_t (*fingerprint_)(const AnyLayer&) = nullptr;
  std::uint64_t unique_fingerprint_ = 0;
  CacheShape cache_shape_;
  std::size_t weight_bytes_ = 0;
};

}  // namespace chaku
