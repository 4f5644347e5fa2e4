#pragma once

#include <span>
#include <utility>

#include "chaku/kernels/pass.hpp"
#include "chaku/layers/sizes.hpp"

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

  explicit Embedding(detail::Weights table) : table_(std::move(table)) {
    detail::check_size("the height of Embedding's table", vocab(), Vocab);
    detail::check_size("the width of Embedding's table", hidden(), Hidden);
  }

  int vocab() const { return table_.rows(); }
  int hidden() const { return table_.cols(); }

  Activations<Hidden> operator()(const Runtime& runtime, std::span<const Token> ids) const {
    Activations<Hidden> x(detail::check_size("the count of ids", std::ssize(ids)), hidden());
    for (const Token id : ids) detail::check_token(id, vocab());
    detail::Pass pass(runtime);
    forward(pass, ids, detail::rows_of<Hidden>(x));
    return x;
  }

  void forward(detail::Pass& pass, std::span<const Token> ids, detail::Rows x) const {
    pass.each(x.rows, detail::panel_rows * x.cols, [&](int row) { table_.read_row(ids[row], x.row(row)); });
  }

 private:
  detail::Weights table_;
};

}  // namespace chaku
