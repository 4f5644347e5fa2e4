#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "chaku/kernels/products.hpp"
#include "chaku/model/load_options.hpp"

namespace chaku::detail {

/// Reads all of a model's parts, in the order of `parts_of`, and hands them out by role.
class PartReader {
 public:
  PartReader(const Config& config, const TensorSource& source, const LoadOptions& options, const Runtime& runtime) {
    hash_settings(config);
    const std::vector<Part> parts = parts_of(config);
    double total = 0;
    for (const Part& part : parts) total += static_cast<double>(part.rows) * part.cols;
    double done = 0;
    const auto report = [&] {
      if (options.progress && !options.progress(done / total)) fail(ErrorCode::cancelled, "the load was cancelled");
    };
    report();
    for (const Part& part : parts) {
      const Tensor tensor = source(part);
      if (part.is_matrix()) {
        Pass pass(runtime);
        add_matrix(part, Weights(tensor, format_after_load(part, tensor.format, options.quantize), pass.pool()));
      } else {
        add_vector(part, tensor);
      }
      done += static_cast<double>(part.rows) * part.cols;
      report();
    }
  }

  const Weights& matrix(Role role, int layer = -1) const { return matrices_.at({role, layer}); }
  /// A norm's gain or a matrix's bias; empty if the model has none.
  std::vector<float> vector(Role role, int layer = -1) { return std::move(vectors_[{role, layer}]); }
  Affine affine(Role role, int layer = -1) { return {matrix(role, layer), vector(role, layer)}; }

  std::size_t bytes() const { return bytes_; }
  /// Session files store this, so what it covers, and in what order, is part of their format.
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  template <class Values>
  void mix(const Values& values) {
    fingerprint_ = hash(std::as_bytes(std::span(values)), fingerprint_);
  }

  /// As floats, since a setting may have passed through one in a file.
  void hash_settings(const Config& config) {
    const Shape& shape = config.shape;
    const RopeConfig& rope = config.rope;
    mix(std::array<std::int32_t, 11>{shape.vocab, shape.hidden, shape.layers, shape.heads, shape.kv_heads,
                                     shape.head_dim, shape.ffn, static_cast<int>(rope.pairing),
                                     static_cast<int>(rope.scaling), rope.original_context, rope.truncate ? 1 : 0});
    for (const double value :
         {double{config.norm_eps}, rope.theta, rope.factor, rope.low_freq_factor, rope.high_freq_factor, rope.beta_fast,
          rope.beta_slow, rope.attention_factor.value_or(0)}) {
      mix(std::array{static_cast<float>(value)});
    }
    mix(rope.frequency_divisors);
    for (int layer = 0; layer < shape.layers; ++layer) mix(std::array{window_of(config, layer)});
  }

  void add_matrix(const Part& part, Weights weights) {
    bytes_ += weights.bytes();
    mix(std::array{weights.digest()});
    matrices_.emplace(std::pair(part.role, part.layer), std::move(weights));
  }

  void add_vector(const Part& part, const Tensor& tensor) {
    std::vector<std::byte> stored(tensor.bytes());
    tensor.read(0, 1, stored.data());
    std::vector<float>& values = vectors_[{part.role, part.layer}];
    values.resize(part.cols);
    widen(tensor.format, stored.data(), part.cols, values.data());
    bytes_ += sizeof(float) * values.size();
    mix(stored);
  }

  std::map<std::pair<Role, int>, Weights> matrices_;
  std::map<std::pair<Role, int>, std::vector<float>> vectors_;
  std::size_t bytes_ = 0;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace chaku::detail
