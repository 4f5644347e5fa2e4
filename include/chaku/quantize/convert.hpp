#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "chaku/base/unicode.hpp"
#include "chaku/io/open_model.hpp"
#include "chaku/io/save_plan.hpp"
#include "chaku/quantize/write_settings.hpp"

// From the plan of a folder to that of a GGUF file. The file's settings are written and read back, and the model is
// refused unless they build the same layers. So no family has to list what GGUF cannot hold.
namespace chaku::detail {

/// The plan that `contents` would load as, with the tensors of `source`. It has no sources.
[[gnu::cold]] inline ModelPlan read_back(const GgufContents& contents, const ModelPlan& source, Families families) {
  const MetadataReadBack metadata(contents.metadata);
  // Of a weight, the settings' reader needs only the name and the count of rows.
  std::vector<float> floats;
  for (const auto& entry : contents.tensors) {
    const Tensor& values = entry.second.sources.front().values;
    for (const float value : read_floats(values, 0, values.rows)) floats.push_back(value);
  }
  const File data(metadata.gguf().file().name(), std::as_bytes(std::span(floats)));
  std::vector<StoredTensor> stored;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    stored.push_back({data, name, Format::f32, tensor.shape, offset});
    offset += tensor.bytes();
  }
  for (const auto& [name, slices] : gguf_slices(source))
    stored.push_back({data, name, Format::f32, {slices.front().second.shape.front(), 0}, offset});
  TensorTable tensors(data.name());
  tensors.add(data, 0, std::move(stored));
  try {
    const FamilyType& type = read_gguf_family(metadata.gguf(), families);
    return plan_from(data.name(), read_gguf_config(metadata.gguf(), type, tensors, source.config.has_mtp));
  } catch (const Error& error) {
    const std::string_view message = error.what();  // its later sentences advise on a file that does not exist
    refuse_to_write_gguf(message.substr(0, message.find(". ")));
  }
}

/// The first setting of a layer in which two plans differ, of those that `lost_setting` and `take_sources` do not
/// settle. Empty if there is none. GGUF's numbers are floats, so they need only be near.
[[gnu::cold]] inline std::string lost_layer_setting(const AnyLayer& read, const AnyLayer& wanted) {
  struct Entry {
    std::string path;
    std::optional<double> number;
    std::uint64_t hash;
  };
  const auto settings = [](const AnyLayer& layer) {
    std::vector<Entry> entries;
    for_each_member(layer, [&](std::string_view path, const Member& member) {
      if (member.is_block() || member.get_if<RopeConfig>() != nullptr || path == "linear_attn.order" ||
          path.ends_with("attention.window") || path.ends_with("attention.scale")) {
        return;
      }
      const Parameter* const parameter = member.get_if<Parameter>();
      const std::optional<double> number = parameter != nullptr ? parameter->scale : member.number();
      entries.push_back({std::string(path), number, number ? 0 : member.hash()});
    });
    return entries;
  };
  const std::vector<Entry> got = settings(read);
  const std::vector<Entry> own = settings(wanted);
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (i >= got.size() || got[i].path != own[i].path || got[i].hash != own[i].hash ||
        !is_near(got[i].number.value_or(0), own[i].number.value_or(0))) {
      return own[i].path;
    }
  }
  return got.size() > own.size() ? got[own.size()].path : read.has_type_of(wanted) ? "" : "type";
}

[[gnu::cold]] inline void check_same_model(const ModelPlan& read, const ModelPlan& source,
                                           const std::string& architecture) {
  const auto refuse_if = [&](bool differs, std::string_view how) {
    if (differs)
      refuse_to_write_gguf(concat("beside this ", source.config.family, " model, GGUF's ", architecture, " ", how));
  };
  Config wanted = source.config;
  wanted.scoring.scale = read.config.scoring.scale;  // `take_sources` makes up for it
  const ExpertsConfig& experts = read.config.experts;
  refuse_if(experts.dense_layers != wanted.experts.dense_layers, "has experts in other layers");
  refuse_if(experts.routing.normalize != wanted.experts.routing.normalize, "differs in norm_topk_prob");
  const std::string_view lost = lost_setting(read.config, wanted);
  refuse_if(!lost.empty(), lost);
  for (std::size_t layer = 0; layer < source.layers.size(); ++layer) {
    if (!source.layers[layer].has_visit())
      refuse_to_write_gguf(concat("layer ", layer, " has no visit, to check its settings by"));
    const std::string setting = lost_layer_setting(read.layers[layer], source.layers[layer]);
    refuse_if(!setting.empty(), concat("differs in the ", setting, " of layer ", layer));
  }
  for (const PlannedTensor& tensor : source.tensors) {
    const PlannedTensor* const same = read.find(tensor.name);
    refuse_if(same == nullptr || same->shape != tensor.shape, "has no place for " + tensor.name);
  }
  for (const PlannedTensor& tensor : read.tensors)
    refuse_if(source.find(tensor.name) == nullptr, "needs " + tensor.name);
}

/// In F32.
[[gnu::cold]] inline Tensor times(const Tensor& tensor, float factor) {
  const auto read = [tensor, factor](int first, int count, std::byte* out) {
    std::vector<float> floats = read_floats(tensor, first, count);
    for (float& value : floats) value *= factor;
    std::memcpy(out, floats.data(), sizeof(float) * floats.size());
  };
  return {Format::f32, tensor.rows, tensor.cols, read, tensor.name};
}

/// For each row of Q or K in a layer that has the pairing `to`, or each value of their vectors, its place in a layer
/// that has the other.
[[gnu::cold]] inline TensorOrder other_pairing(const PlannedTensor& tensor, const AnyLayer& layer, RopePairing to) {
  std::vector<int> head;
  for_each_member(layer, [&](std::string_view, const Member& member) {
    const auto* const rope = member.get_if<Rope<>>();
    if (rope == nullptr) return;
    const int dims = rotated_dims(rope->config(), rope->head_dim());
    head.resize(rope->head_dim());
    for (int dim = 0; dim < std::ssize(head); ++dim) head[dim] = dim;
    // A layer with no RoPE is reordered as llama.cpp's converter does it, which changes no score.
    for (int dim = 0, turning = dims > 0 ? dims : rope->head_dim(); dim < turning; ++dim) {
      (to == RopePairing::neighbours ? head[dim] : head[place_in_halves(dim, turning)]) =
          to == RopePairing::neighbours ? place_in_halves(dim, turning) : dim;
    }
  });
  TensorOrder order;
  std::vector<int>& places = tensor.is_matrix() ? order.rows : order.columns;
  const int width = static_cast<int>(head.size());
  for (int i = 0; width > 0 && i < (tensor.is_matrix() ? tensor.rows : tensor.cols); ++i)
    places.push_back(i - i % width + head[i % width]);
  return order;
}

/// Gives each tensor of `plan` the values of `source`'s, as its own layers hold them.
[[gnu::cold]] inline void take_sources(ModelPlan& plan, const ModelPlan& source) {
  // GGUF has no key for Gemma's scale of the scores, so the last weights on the queries' way take up any difference.
  const int head_dim = source.config.shape.head_dim;
  const float query_factor = source.config.scoring.scale_for(head_dim) / plan.config.scoring.scale_for(head_dim);
  const bool scales_queries = !is_near(query_factor, 1);
  if (scales_queries && !source.config.gemma_layers)
    refuse_to_write_gguf("no key holds the scale of its attention scores");

  for (PlannedTensor& tensor : plan.tensors) {
    const PlannedTensor& own = *source.find(tensor.name);
    tensor.source = own.source;
    // The layers of a GGUF file may hold their heads in another order, which shows in how they would read a folder.
    const TensorOrder was = TensorLocator::hf(source).slices(own).front().order;
    const TensorOrder now = TensorLocator::hf(plan).slices(tensor).front().order;
    if (was.rows != now.rows || was.columns != now.columns) {
      if (!was.rows.empty() || !was.columns.empty()) refuse_to_write_gguf("it has another order for " + tensor.name);
      tensor.source = in_order(tensor.source, now);
    }
    if (tensor.layer < 0) continue;
    const RopePairing pairing = plan.config.rope.pairing;
    if (pairing != source.config.rope.pairing &&
        (follows_rope_pairing(tensor) || contains(tensor.name, "_rope_proj."))) {
      const AnyLayer& layer = tensor.layer < std::ssize(plan.layers) ? plan.layers[tensor.layer] : plan.mtp->layer;
      tensor.source = in_order(tensor.source, other_pairing(tensor, layer, pairing));
    }
    if (scales_queries && contains(tensor.name, plan.config.qk_norm ? ".q_norm." : ".q_proj."))
      tensor.source = times(tensor.source, query_factor);
  }
}

/// Writes the architecture's keys for a folder's model, and returns the plan that the file will load as.
[[gnu::cold]] inline ModelPlan convert_to_gguf(const ModelPlan& source, Families families, GgufContents& contents) {
  const FamilyTraits& traits = *source.family->type().traits;
  contents.architecture = traits.gguf_name.empty() ? traits.gguf_stored_as : traits.gguf_name;
  if (contents.architecture.empty()) refuse_to_write_gguf(concat("its family, ", traits.name, ", has no gguf_name"));
  write_gguf_architecture(*source.family, source.config, contents);
  ModelPlan plan = read_back(contents, source, families);
  if (plan.config.has_implied_window) {  // it has the shape of a model whose files lack their window's key
    contents.metadata.set(contents.architecture + ".attention.sliding_window", 0);
    plan = read_back(contents, source, families);
  }
  check_same_model(plan, source, contents.architecture);
  take_sources(plan, source);
  return plan;
}

}  // namespace chaku::detail
