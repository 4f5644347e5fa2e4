#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "chaku/base/handle.hpp"
#include "chaku/layers/routing.hpp"
#include "chaku/layers/swiglu.hpp"
#include "chaku/ops/experts.hpp"

namespace chaku {

/// A sparse feed-forward block on [tokens, Hidden]: `y = sum of p[e] * expert[e](x)`, over the few experts with the
/// highest `p = softmax(router(x))`. Copies share the experts.
template <int Hidden = Dynamic, int Ffn = Dynamic, int Experts = Dynamic>
class MixtureOfExperts {
 public:
  MixtureOfExperts(Linear<Hidden, Experts> router, std::vector<SwiGlu<Hidden, Ffn>> experts, const Routing& routing)
      : router_(std::move(router)), held_(detail::make_handle<const Held>(std::move(experts))), routing_(routing) {
    detail::check_size("the count of experts", std::ssize(held_->experts), router_.out());
    detail::validate(routing, router_.out());
    for (const SwiGlu<Hidden, Ffn>& expert : held_->experts) {
      detail::check_size("the hidden size of an expert", expert.hidden(), hidden());
      detail::check_size("the FFN width of an expert", expert.ffn(), ffn());
    }
  }

  /// Between fixed and dynamic sizes.
  template <int OtherHidden, int OtherFfn, int OtherExperts>
    requires(detail::may_equal(Hidden, OtherHidden) && detail::may_equal(Ffn, OtherFfn) &&
             detail::may_equal(Experts, OtherExperts))
  MixtureOfExperts(const MixtureOfExperts<OtherHidden, OtherFfn, OtherExperts>& other)
      : MixtureOfExperts(other.router(), {other.experts().begin(), other.experts().end()}, other.routing()) {}

  int hidden() const { return router_.in(); }
  /// Of each expert.
  int ffn() const { return experts().front().ffn(); }
  const Linear<Hidden, Experts>& router() const { return router_; }
  const std::vector<SwiGlu<Hidden, Ffn>>& experts() const { return held_->experts; }
  const Routing& routing() const { return routing_; }

  void visit(Visitor& visitor) const {
    visitor("gate", router_);
    visitor("experts", experts());
    visitor("chosen", routing_.chosen);
    visitor("normalize", routing_.normalize);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }

  template <class Input>
  Activations<Hidden> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x) const {
    Activations<Hidden> input = detail::input_of<Hidden>(x, hidden());
    Pass pass(runtime);
    return (*this)(pass, detail::rows_of<Hidden>(input)).matrix();
  }

  Scratch operator()(Pass& pass, const Rows& x) const { return (*this)(pass, LazyRows(x)); }

  Scratch operator()(Pass& pass, const LazyRows& x) const {
    Scratch y(pass, x.source().rows, hidden());
    const auto [scores] = project(pass, x, router_);
    detail::mix_experts(pass, x, scores, held_->matrices, routing_.chosen, routing_.normalize, y);
    return y;
  }

 private:
  struct Held {
    explicit Held(std::vector<SwiGlu<Hidden, Ffn>> all) : experts(std::move(all)), matrices(experts.size()) {
      for (std::size_t i = 0; i < experts.size(); ++i) {
        matrices[i] = {&experts[i].gate().affine(), &experts[i].up().affine(), &experts[i].down().affine()};
      }
    }

    std::vector<SwiGlu<Hidden, Ffn>> experts;
    std::vector<detail::Expert> matrices;  ///< views of those
  };

  Linear<Hidden, Experts> router_;
  std::shared_ptr<const Held> held_;
  Routing routing_;
};

template <>
inline constexpr TypeId type_id<MixtureOfExperts<>> = make_type_id("MixtureOfExperts");

}  // namespace chaku
