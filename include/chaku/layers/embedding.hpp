#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "chaku/layers/linear.hpp"

namespace chaku {

namespace detail {

inline void check_token(Token token, int vocab) {
  require(token >= 0 && token < vocab, "the token id ", token, " is outside the vocabulary of 0 to ", vocab - 1);
}

}  // namespace detail

/// `X = E[ids]`, from token ids to [tokens, Hidden]. Copies share the table.
template <int Vocab = Dynamic, int Hidden = Dynamic>
class Embedding {
  static_assert(detail::is_size(Vocab) && detail::is_size(Hidden), "Embedding's sizes must be positive or Dynamic");

 public:
  /// `table` is [vocab, hidden]. It is rounded to `format`: f32, f16, bf16, q8_0 or q4_0.
  template <class Table>
  explicit Embedding(const Eigen::MatrixBase<Table>& table, Format format = Format::f32)
      : Embedding(detail::weights_of<Vocab, Hidden>(table, format)) {}

  /// Between fixed and dynamic sizes.
  template <int OtherVocab, int OtherHidden>
    requires(detail::may_equal(Vocab, OtherVocab) && detail::may_equal(Hidden, OtherHidden))
  Embedding(const Embedding<OtherVocab, OtherHidden>& other) : Embedding(other.table(), other.scale()) {}

  explicit Embedding(detail::Weights table, float scale = 1) : table_(std::move(table)), scale_(scale) {
    detail::validate_scale("Embedding's scale", scale);
    detail::check_size("the height of Embedding's table", vocab(), Vocab);
    detail::check_size("the width of Embedding's table", hidden(), Hidden);
  }

  int vocab() const { return table_.rows(); }
  int hidden() const { return table_.cols(); }
  Format format() const { return table_.format(); }
  /// A copy of the table, as floats: [vocab, hidden].
  Matrix weight() const { return detail::to_eigen(table_, scale_); }

  void visit(Visitor& visitor) const {
    visitor("weight", Parameter{.matrix = table_, .scale = scale_});
    visitor("scale", scale_);
  }
  std::size_t weight_bytes() const { return table_.bytes(); }
  std::uint64_t fingerprint() const { return fingerprint_of(as_linear(), scale_); }

  /// One whose results are `factor` times this one's, and so is its `weight()`. It shares the table.
  [[nodiscard]] Embedding scaled(float factor) const { return Embedding(table_, scale_ * factor); }
  float scale() const { return scale_; }

  /// A tied output matrix, which shares the table but not the scale.
  Linear<Hidden, Vocab> as_linear() const { return Linear<Hidden, Vocab>(detail::Affine{table_}); }

  Activations<Hidden> operator()(const Runtime& runtime, std::span<const Token> ids) const {
    Pass pass(runtime);
    detail::check_size("the count of ids", std::ssize(ids));
    return (*this)(pass, ids).matrix();
  }

  Scratch operator()(Pass& pass, std::span<const Token> ids) const {
    for (const Token id : ids) detail::check_token(id, vocab());
    Scratch x(pass, static_cast<int>(ids.size()), hidden());
    pass.for_each(x.rows, detail::panel_rows * x.cols, [&](int row) {
      table_.read_rows(ids[row], 1, x.row(row));
      if (scale_ != 1) pass.kernels().scale(x.row(row), scale_, x.cols, x.row(row));
    });
    return x;
  }

  const detail::Weights& table() const { return table_; }

 private:
  detail::Weights table_;
  float scale_;
};

}  // namespace chaku
