#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <string_view>

#include "chaku/families/layer_reader.hpp"
#include "chaku/formats/gguf_settings.hpp"
#include "chaku/formats/gguf_settings_writer.hpp"
#include "chaku/formats/json_object.hpp"
#include "chaku/model/any_layer.hpp"

// What a family of models is to the loader. docs/families.md shows how to write one.
namespace chaku {

/// What files call a module, where that is not what its layer's `visit` does. The rest of a name, such as ".weight",
/// stays. `#` stands for an expert's number: if `stored` has none, the experts are stacked. Braces list modules that
/// are fused, one above the other: {"self_attn.{q,k,v}_proj", "self_attn.qkv_proj"}. If `stored` begins with a slash,
/// it lies outside the layers, and holds every layer's matrix, one above the other.
struct TensorName {
  std::string_view module{};
  std::string_view stored{};
};

using detail::TensorOrder;

/// A model with a vision tower, whose `text_config` is of a family.
struct Multimodal {
  std::string_view name{};
  std::string_view class_name{};
  std::string_view gguf_name{};  ///< empty if it is the family's
  JsonDefault defaults[4]{};     ///< where they are not the family's
  bool has_mrope = false;        ///< its RoPE has sections for time, height and width, in which text has one position
};

/// Which of a family's layers config.json's `sliding_window` applies to.
enum class Windows {
  never,
  every_layer,
  on_request,  ///< with `use_sliding_window`, from layer `max_window_layers` on
  by_layer,    ///< in the layers that `layer_types` names, or else in all
  own,         ///< the family reads and writes `layer_types`, and any window
};

/// How a family's files differ from Llama's, where that takes no code to say.
struct FamilyTraits {
  std::string_view name;              ///< `model_type` in config.json
  std::string_view class_name;        ///< in `architectures`
  std::string_view other_class{};     ///< one more that files may give there
  std::string_view gguf_name{};       ///< `general.architecture`; empty if GGUF has none for it
  std::string_view gguf_stored_as{};  ///< without a `gguf_name`: another family's, which `quantize` writes
  /// Where families share an architecture: a key that only this one's files have.
  std::string_view gguf_key{};
  /// The GGUF converter reorders the rows of Q and K for some families.
  RopePairing gguf_pairing = RopePairing::halves;
  JsonDefault defaults[16]{};  ///< what transformers assumes where config.json is silent
  Windows windows = Windows::never;
  bool own_rope = false;        ///< `read_hf` reads it
  bool partial_rope = false;    ///< the files may say that only part of each head turns
  bool rope_tables = false;     ///< config.json can hold any table of frequencies
  bool qkv_bias = false;        ///< always there
  bool attention_bias = false;  ///< the class has this switch, for biases on Q, K, V and O
  bool mlp_bias = false;        ///< and this one, for those of the FFN
  bool qk_norm = false;
  bool has_experts = false;
  /// Its layers' KV heads, head sizes and FFNs may differ. `read_gguf` reads the lists of those.
  bool sizes_by_layer = false;
  /// Its files may hold an `MtpLayer`. `layer` builds the one inside that, at the index after the last.
  bool has_mtp = false;
  bool heads_divide_hidden = false;  ///< transformers refuses the config otherwise
  std::string_view quant_method{};   ///< the one of a `quantization_config` whose tensors `hf_names` lists
  /// The keys of config.json, or of its RoPE's parameters, that the common reader would refuse, and that `read_hf`
  /// handles.
  std::string_view own_keys[4]{};
  /// A module that is listed here has none of the usual names. Of several, `save_model` writes the first.
  TensorName hf_names[16]{};
  TensorName gguf_names[16]{};
  Multimodal multimodal{};
};

class Family;

/// An item in a list of families. `family_of` makes one.
struct FamilyType {
  const FamilyTraits* traits;
  Family* (*create)();

  /// An object for one model.
  std::shared_ptr<Family> make() const;
};

/// A family derives from this, has a `static constexpr FamilyTraits traits`, and overrides where it differs from Llama.
/// Each model gets an object of its own, whose members are the settings that a `Config` has no field for.
class Family {
 public:
  virtual ~Family() = default;

  /// Each reads the family's own settings. `config` holds the common ones, is valid, and is checked again afterwards.
  virtual void read_hf(const JsonObject& /*json*/, Config& /*config*/) {}
  virtual void read_gguf(GgufSettings& /*gguf*/, Config& /*config*/) {}

  /// Adds to the common keys of config.json, so that `read_hf` gives this config and these layers again.
  virtual void write_hf(const Config& /*config*/, std::span<const AnyLayer> /*layers*/, JsonWriter /*json*/) const {}
  /// Adds to the common keys of a GGUF file, so that `read_gguf` gives this config and this object's members again.
  virtual void write_gguf(const Config& /*config*/, GgufSettingsWriter& /*gguf*/) const {}

  /// Builds a layer. It is called more than once, and must ask for the same tensors each time: at first they are zeros,
  /// and no block may be run on them.
  [[gnu::cold]] virtual AnyLayer layer(const LayerReader& read) const { return read.decoder_layer(); }

  /// Whether a tensor that a file or an adapter has in this layer, and that `layer` does not ask for, changes no
  /// result. `stored` is its name within the layer, in either format. It is then not read, where any other is refused.
  virtual bool ignores(int /*layer*/, std::string_view /*stored*/) const { return false; }

  /// What transformers adds to the values of a stored tensor before it uses them.
  virtual float hf_offset(std::string_view /*tensor*/) const { return 0; }

  /// What turns each value that GGUF stores for a tensor into the layer's. Null if they are the same.
  using Decoding = float (*)(float stored);
  virtual Decoding gguf_decoding(std::string_view /*tensor*/) const { return nullptr; }
  /// Its inverse.
  virtual Decoding gguf_encoding(std::string_view /*tensor*/) const { return nullptr; }

  /// For a tensor whose rows or columns lie in another order in the one called `stored`, in either format. Rows count
  /// from the start of that, or of its expert's part, even if it is fused. Loading, LoRA and `save_model` all follow
  /// this.
  virtual TensorOrder order_in(std::string_view /*stored*/, std::string_view /*tensor*/,
                               const Config& /*config*/) const {
    return {};
  }
  /// For layers that may keep an order which config.json cannot state. `save_model` calls this after `read_hf`, so that
  /// `layer` and `order_in` follow the layers that it is to write.
  virtual void take_order_of(std::span<const AnyLayer> /*layers*/) {}

  const FamilyType& type() const { return type_; }

 private:
  friend FamilyType;

  FamilyType type_{};
};

[[gnu::cold]] inline std::shared_ptr<Family> FamilyType::make() const {
  std::shared_ptr<Family> family(create());
  family->type_ = *this;
  return family;
}

/// `load(path, {.families = {family_of<Mine>}})`
template <class F>
inline constexpr FamilyType family_of{&F::traits, []() -> Family* { return new F(); }};

/// A file's number as a factor: within a float's range, and not 0. A `Config`'s checks then say if it is absurd.
inline float to_scale(double value) {
  return static_cast<float>(std::copysign(std::clamp(std::abs(value), 1e-30, 1e30), value));
}

}  // namespace chaku
