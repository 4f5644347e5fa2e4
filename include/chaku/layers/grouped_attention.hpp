#pragma once

#include <span>

#include "chaku/layers/kv_cache.hpp"

namespace chaku {

/// `O = softmax(mask(Q K^T / sqrt(head_dim))) V`, where each run of `Heads / KvHeads` query heads shares one K and V.
/// `KvHeads == Heads` is MHA, `KvHeads == 1` is MQA, and what lies between is GQA.
template <int Heads = Dynamic, int KvHeads = Dynamic, int HeadDim = Dynamic>
class GroupedAttention {
  static_assert(detail::is_size(Heads) && detail::is_size(KvHeads) && detail::is_size(HeadDim),
                "GroupedAttention's sizes must be positive or Dynamic");
  static_assert(Heads == Dynamic || KvHeads <= 0 || Heads % KvHeads == 0,
                "the query heads share the KV heads evenly, so Heads must be a multiple of KvHeads");
  static constexpr int fixed_width = detail::times(Heads, HeadDim);

 public:
  /// A query sees `window` positions, its own included, or with 0 all up to its own.
  explicit GroupedAttention(int window = 0) : GroupedAttention(Heads, KvHeads, HeadDim, window) {}

  GroupedAttention(int heads, int kv_heads, int head_dim, int window = 0)
      : heads_(detail::check_size("GroupedAttention's heads", heads, Heads)),
        kv_heads_(detail::check_size("GroupedAttention's kv_heads", kv_heads, KvHeads)),
        head_dim_(detail::check_size("GroupedAttention's head_dim", head_dim, HeadDim)),
        window_(window) {
    detail::require_within("GroupedAttention's heads", heads, 1, detail::max_heads);
    detail::require_within("GroupedAttention's head_dim", head_dim, 1, detail::max_head_dim);
    detail::require(heads % kv_heads == 0, "heads, ", heads, ", must be a multiple of kv_heads, ", kv_heads);
    detail::require(window >= 0, "a sliding window cannot be negative, as ", window, " is");
  }

  int heads() const { return heads_; }
  int kv_heads() const { return kv_heads_; }
  int head_dim() const { return head_dim_; }
  int window() const { return window_; }

  /// `q`, after RoPE, and the result are [tokens, heads * head_dim]. The tokens are the cache's last positions.
  template <class Queries, int CacheHeads, int CacheDim>
  Activations<fixed_width> operator()(const Runtime& runtime, const Eigen::MatrixBase<Queries>& q,
                                      const KvCache<CacheHeads, CacheDim>& cache) const {
    static_assert(detail::may_equal(CacheHeads, KvHeads) && detail::may_equal(CacheDim, HeadDim),
                  "the cache must be a KvCache<KvHeads, HeadDim> of this attention's sizes");
    detail::check_size("the cache's kv_heads", cache.kv_heads(), kv_heads_);
    detail::check_size("the cache's head_dim", cache.head_dim(), head_dim_);
    detail::require(q.rows() <= cache.size(), "there are ", q.rows(), " queries, but the cache holds ", cache.size(),
                    " positions: append the new tokens' keys and values first");
    auto queries = detail::input_of<fixed_width>(q, heads_ * head_dim_);
    Activations<fixed_width> out(queries.rows(), queries.cols());
    // Attention only reads the cache.
    const detail::Sequence sequence{const_cast<detail::KvPages*>(&cache.pages()), static_cast<int>(q.rows())};
    detail::Pass pass(runtime);
    forward(pass, {&sequence, 1}, detail::rows_of<fixed_width>(queries), detail::rows_of<fixed_width>(out));
    return out;
  }

  void forward(detail::Pass& pass, std::span<const detail::Sequence> sequences, detail::Rows q,
               detail::Rows out) const {
    detail::AttentionJob(pass, sequences, window_, q, out).run();
  }

 private:
  int heads_;
  int kv_heads_;
  int head_dim_;
  int window_;
};

}  // namespace chaku
