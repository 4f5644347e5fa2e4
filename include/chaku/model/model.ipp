#pragma once

#include <utility>

#include "chaku/model/model.hpp"

namespace chaku {

CHAKU_INLINE Model::Model(detail::ModelParts stack) : impl_(std::make_shared<detail::ModelImpl>(std::move(stack))) {}

CHAKU_INLINE void Model::check_layer(int index) const {
  const int layers = config().shape.layers;
  detail::require(index >= 0 && index < layers, "there is no layer ", index, ": the model has 0 to ", layers - 1);
}

CHAKU_INLINE Model Model::with_layer(int index, AnyLayer layer) const {
  check_layer(index);
  std::vector<AnyLayer> changed = layers();
  changed[index] = std::move(layer);
  return with_layers(std::move(changed));
}

CHAKU_INLINE Model Model::with_layers(std::vector<AnyLayer> layers) const {
  impl_->refuse_if_sharded("replacing a layer");
  detail::ModelParts stack = *impl_;
  stack.layers = std::move(layers);
  std::erase_if(stack.hooks, [&](const detail::PlacedHook& hook) { return hook.layer >= std::ssize(stack.layers); });
  return Model(std::move(stack));
}

CHAKU_INLINE Model Model::with_embedding(Embedding<> embedding) const {
  impl_->refuse_if_sharded("with_embedding");
  detail::ModelParts stack = *impl_;
  stack.embedding = std::move(embedding);
  return Model(std::move(stack));
}

CHAKU_INLINE Model Model::with_norm(RmsNorm<> norm) const {
  detail::ModelParts stack = *impl_;
  stack.norm = std::move(norm);
  return Model(std::move(stack));
}

CHAKU_INLINE Model Model::with_output(Linear<> output) const {
  impl_->refuse_if_sharded("with_output");
  detail::ModelParts stack = *impl_;
  stack.output = std::move(output);
  stack.config.embeds_only = false;
  return Model(std::move(stack));
}

CHAKU_INLINE Model Model::with_hook(int index, Hook hook, std::optional<std::uint64_t> fingerprint) const {
  check_layer(index);
  detail::require(hook != nullptr, "the hook is empty");
  const auto call = std::make_shared<const Hook>(std::move(hook));
  detail::ModelParts stack = *impl_;
  stack.hooks.push_back({index, call, fingerprint.value_or(detail::unique_fingerprint(call.get())), !fingerprint});
  return Model(std::move(stack));
}

CHAKU_INLINE Model Model::with_observer(int index, Observer observer) const {
  check_layer(index);
  detail::require(observer != nullptr, "the observer is empty");
  detail::ModelParts stack = *impl_;
  stack.hooks.push_back({index, std::make_shared<const Hook>(std::move(observer)), std::nullopt});
  return Model(std::move(stack));
}

}  // namespace chaku
