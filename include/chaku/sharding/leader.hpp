#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/session/forward_pass.hpp"
#include "chaku/sharding/agreement.hpp"
#include "chaku/sharding/model_share.hpp"
#include "chaku/sharding/orders.hpp"

namespace chaku::detail {

/// Rank 0. Its sessions run the one forward pass, and this turns what that does into orders for the other ranks.
///
/// One order takes them through all the layers but the last, so a layer costs only its two all-reduces. If the pass
/// does something else meanwhile, as when a sequence is cancelled or a hook changes the hidden state, they are
/// interrupted and given a new order. A `Pass` is held for every call, so no two overlap.
class Leader final : public OtherRanks {
 public:
  Leader(std::shared_ptr<Communicator> communicator, ModelShare model, double key_bias_ratio)
      : communicator_(std::move(communicator)),
        model_(std::move(model)),
        key_bias_ratio_(key_bias_ratio),
        reducer_(*model_.reducer) {}
  Leader(const Leader&) = delete;
  Leader& operator=(const Leader&) = delete;
  /// If the others cannot be told to stop, ending the process is what frees them.
  ~Leader() override {  // NOLINT(bugprone-exception-escape)
    sequences_.clear();
    send({Order::Kind::stop}, {});
  }

  const ModelShare& model() const { return model_; }
  double key_bias_ratio() const override { return key_bias_ratio_; }

  Scratch begin_pass(Pass& pass, std::span<const Entry> entries, std::span<const Token> tokens) override {
    sequences_.clear();
    List<std::shared_ptr<const int>> new_ids(pass, entries.size());
    for (const Entry& entry : entries) {
      const KvPages& pages = oldest_pages(*entry.cache);
      const std::shared_ptr<const int>& old = pages.remote_id();
      bool is_sole_owner = old.use_count() == entry.cache->layers();
      for (int layer = 0; layer < entry.cache->layers(); ++layer) {
        is_sole_owner = is_sole_owner && entry.cache->kv_cache(layer)->pages().remote_id() == old;
      }
      new_ids.push_back(is_sole_owner ? nullptr : new_id());
      sequences_.push_back({.cache = is_sole_owner ? *old : *new_ids.end()[-1],
                            .position = entry.cache->size(),
                            .rows = static_cast<int>(entry.tokens.size()),
                            .parent = old ? *old : -1,
                            .type = pages.type()});
    }
    std::erase_if(ids_, [&](const auto& id) {
      if (id.second.expired()) sequences_.push_back({id.first});
      return id.second.expired();
    });

    const auto rows = static_cast<int>(tokens.size());
    send({.kind = Order::Kind::begin_pass, .rows = rows}, std::as_bytes(tokens));
    reducer_.begin(1, rows, model_.config.shape.hidden);
    std::optional<Scratch> x;
    take_part([&] { x = model_.embed(pass, tokens); });
    for (int i = 0; i < new_ids.size(); ++i) {
      SessionCache& cache = *entries[i].cache;
      for (int layer = 0; new_ids[i] && layer < cache.layers(); ++layer) {
        cache.kv_cache(layer)->pages().set_remote_id(new_ids[i]);
      }
    }
    return std::move(*x);
  }

  void forward(int layer, Pass& pass, const Rows& x, Batch& batch) {
    describe(batch);
    if (reducer_.is_finished() || digest(layer, x) != expected_) {
      send({.kind = Order::Kind::run_layers, .layer = layer, .rows = x.rows}, bytes_of(x));
      const int layers = end_of_run(layer, model_.config.shape.layers) - layer;
      reducer_.begin(all_reduces_per_layer * layers, x.rows, x.cols);
    }
    take_part([&] { model_.layers[layer].forward(pass, x, batch); });
    expected_ = digest(layer + 1, x);
  }

  void fill_cache(int layer, Pass& pass, const Rows& x, Batch& batch) {
    describe(batch);
    send({.kind = Order::Kind::fill_cache, .layer = layer, .rows = x.rows}, bytes_of(x));
    take_part([&] { model_.layers[layer].fill_cache(pass, x, batch); });
  }

  void write_logits(Pass& pass, const Rows& hidden, const Rows& logits) override {
    if (hidden.rows == 0) return;
    const int ranks = communicator_->ranks();
    const Scratch all(pass, ranks * hidden.rows, ceil_div(logits.cols, ranks));
    sequences_.clear();
    send({.kind = Order::Kind::write_logits, .rows = hidden.rows}, bytes_of(hidden));
    std::optional<Scratch> own;
    take_part([&] { own = model_.own_logits(pass, hidden, ranks); });
    communicator_->gather(bytes_of(*own), bytes_of(all));
    for (int rank = 0; rank < ranks; ++rank) {
      const Interval tokens = piece_of(logits.cols, rank, ranks);
      const Rows part(all.row(rank * hidden.rows), hidden.rows, tokens.size());
      for (int row = 0; row < part.rows; ++row) std::copy_n(part.row(row), part.cols, logits.row(row) + tokens.first);
    }
  }

 private:
  static std::span<std::byte> bytes_of(const Rows& x) {
    return std::as_writable_bytes(std::span(x.data, x.row(x.rows)));
  }

  /// Those whose number names the others' copy of the whole cache. After a rewind to a checkpoint, the layers with a
  /// window have the checkpoint's number, and the rest still have a later one.
  static const KvPages& oldest_pages(const SessionCache& cache) {
    for (int layer = 0; layer < cache.layers(); ++layer) {
      if (const KvPages& pages = cache.kv_cache(layer)->pages(); pages.window() > 0) return pages;
    }
    return cache.kv_cache(0)->pages();
  }

  std::shared_ptr<const int> new_id() {
    int unused = 0;
    while (ids_.contains(unused)) ++unused;
    auto id = std::make_shared<const int>(unused);
    ids_[unused] = id;
    return id;
  }

  void describe(const Batch& batch) {
    sequences_.clear();
    for (const Sequence& sequence : batch.sequences()) {
      const bool is_known = sequence.cache != nullptr && sequence.cache->pages().remote_id() != nullptr;
      require(is_known, "a layer of a sharded model runs only in that model");
      sequences_.push_back(
          {*sequence.cache->pages().remote_id(), sequence.position, sequence.rows, sequence.is_long ? 1 : 0});
    }
  }

  /// Of all that a layer's result depends on, given `describe`'s sequences.
  std::uint64_t digest(int layer, const Rows& x) const {
    return hash(bytes_of(x), hash(std::as_bytes(std::span(sequences_)), layer));
  }

  /// With `sequences_`. An order that is still under way is given up, and how it went no longer matters.
  void send(Order order, std::span<const std::byte> rows) {
    if (!reducer_.is_finished()) end_order(nullptr);
    order.sequences = static_cast<int>(sequences_.size());
    broadcast_one(*communicator_, order);
    for (const std::span<const std::byte> bytes : {std::as_bytes(std::span(sequences_)), rows}) {
      // A broadcast only reads rank 0's bytes.
      if (!bytes.empty()) communicator_->broadcast({const_cast<std::byte*>(bytes.data()), bytes.size()});
    }
  }

  std::optional<RankError> end_order(const std::exception_ptr& own) {
    reducer_.interrupt();
    return first_error(*communicator_, own);
  }

  /// Does some of this rank's work for the order. If that ends the order, throws any rank's failure.
  template <class Work>
  void take_part(const Work& work) {
    std::exception_ptr own;
    try {
      work();
      if (!reducer_.is_finished()) return;
    } catch (const Interrupted&) {  // whoever did that says why
    } catch (...) {
      own = std::current_exception();
    }
    if (const std::optional<RankError> error = end_order(own)) throw RankError(*error);
  }

  std::shared_ptr<Communicator> communicator_;
  ModelShare model_;
  double key_bias_ratio_;
  Reducer& reducer_;
  std::map<int, std::weak_ptr<const int>> ids_;  // of the caches that the others hold
  std::vector<OrderedSequence> sequences_;
  std::uint64_t expected_ = 0;  // the digest of the layer that the others run next
};

/// A layer as rank 0's model holds it.
struct LeadingLayer {
  std::shared_ptr<Leader> leader;
  int index;

  void forward(Pass& pass, Rows x, Batch& batch) const { leader->forward(index, pass, x, batch); }
  void fill_cache(Pass& pass, Rows x, Batch& batch) const { leader->fill_cache(index, pass, x, batch); }
  CacheShape cache_shape() const { return leader->model().layers[index].cache_shape(); }
  std::size_t weight_bytes() const { return leader->model().layers[index].weight_bytes(); }
};

[[gnu::cold]] inline Model leading_model(const std::shared_ptr<Leader>& leader) {
  const ModelShare& share = leader->model();
  std::vector<AnyLayer> layers;
  layers.reserve(share.layers.size());
  for (int index = 0; index < share.config.shape.layers; ++index) layers.emplace_back(LeadingLayer{leader, index});
  return Model({.config = share.config,
                .runtime = share.runtime,
                .embedding = share.embedding,
                .layers = std::move(layers),
                .norm = share.norm,
                .output = share.output,
                .other_ranks = leader});
}

}  // namespace chaku::detail
