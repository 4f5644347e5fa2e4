#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "chaku/kernels/runtime.hpp"
#include "chaku/model/batch.hpp"
#include "chaku/model/config.hpp"

namespace chaku {

/// Polled between layers, on the calling thread. Returning true ends the work with `ErrorCode::cancelled`.
using Cancel = std::function<bool()>;

class Model;

namespace detail {

/// A decoder, whatever its compile-time sizes.
class Network {
 public:
  Network(Config settings, Runtime threads) : config(std::move(settings)), runtime(std::move(threads)) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  /// The one forward pass. It appends each entry's tokens to its caches, and writes the wanted tokens' last hidden
  /// states to `hidden`, in order. If it throws, the caches are as they were.
  virtual void forward(Pass& pass, std::span<const Entry> entries, Rows hidden, const Cancel& cancel,
                       const Probe* probe) const = 0;
  /// From hidden states to logits.
  virtual void project(Pass& pass, Rows hidden, Rows logits) const = 0;

  Config config;
  Runtime runtime;
  std::size_t weight_bytes = 0;
  std::size_t bytes_per_pass = 0;  ///< the weights but for an untied embedding, of which a pass reads little
  std::uint64_t fingerprint = 0;
};

inline const Network& network_of(const Model& model);

}  // namespace detail

/// Any `Decoder`. It is immutable, so threads may share it, and a copy is another handle on the same weights.
class Model {
 public:
  const Config& config() const { return network_->config; }
  const Runtime& runtime() const { return network_->runtime; }
  /// The memory that the weights take.
  std::size_t weight_bytes() const { return network_->weight_bytes; }
  /// A hash of the weights and of the settings that change results. It is the same on every CPU and back end.
  std::uint64_t fingerprint() const { return network_->fingerprint; }

  /// Whether two handles are copies of one.
  bool operator==(const Model&) const = default;

 protected:
  explicit Model(std::shared_ptr<const detail::Network> network) : network_(std::move(network)) {}

 private:
  friend const detail::Network& detail::network_of(const Model& model);

  std::shared_ptr<const detail::Network> network_;
};

inline const detail::Network& detail::network_of(const Model& model) { return *model.network_; }

}  // namespace chaku
