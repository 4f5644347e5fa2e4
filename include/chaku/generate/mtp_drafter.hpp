#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "chaku/generate/sequence_drafter.hpp"
#include "chaku/session/mtp_pass.hpp"

namespace chaku::detail {

/// How many ids, from 0, a guess at what follows `text` should choose from. Most of a guess's time goes into the output
/// matrix, and BPE gives common tokens low ids, so the last rows are left out while the text has little use for them.
/// A sixteenth of the rows costs about as much as missing 2 tokens in 100.
inline int draft_vocabulary(std::span<const Token> text, int vocab) {
  constexpr int parts = 16;
  constexpr int fewest_parts = 2;
  constexpr std::size_t recent = 128;
  const int part = round_up(ceil_div(vocab, parts), strip_rows);
  text = text.last(std::min(text.size(), recent));
  std::array<int, parts> counts{};
  for (const Token token : text) ++counts[token / part];
  int best = parts;
  double saving = 0;  // in tokens of the text, against all the rows
  double best_saving = 0;
  for (int kept = ceil_div(vocab, part) - 1; kept >= fewest_parts; --kept) {
    saving += 0.02 * static_cast<double>(text.size()) - counts[kept];
    if (saving <= best_saving) continue;
    best = kept;
    best_saving = saving;
  }
  return std::min(vocab, best * part);
}

/// Guesses with the model's MTP layer. Every pass of the session keeps that layer's cache up to date, so there is never
/// a text to catch up with. A guess adds a row to the cache, which the pass that checks it drops and writes again.
class MtpDrafter final : public SequenceDrafter {
 public:
  explicit MtpDrafter(const DraftTarget& target)
      : session_(target.session), sampling_(target.sampling), sampler_(sampling_), penalty_(target.penalty) {
    require(model().mtp.has_value(),
            "the model has no MTP layer: its files have none, or LoadOptions::mtp was not set");
  }

  const void* prepare(std::span<const Token> text, int /*tokens_left*/, const Cancel& /*cancel*/) override {
    const SessionCache& cache = session_.states();
    text_ = text;
    guess_.reset();
    is_paused_ = false;
    if (std::ssize(text) == session_.size()) hidden_.assign(cache.output().begin(), cache.output().end());
    is_ready_ = model().mtp && !hidden_.empty() && reserve_row();
    return is_ready_ ? &model().mtp : nullptr;
  }

  void run(std::span<SequenceDrafter* const> peers) override {
    const auto count = static_cast<int>(peers.size());
    const auto peer = [&](int index) -> MtpDrafter& { return static_cast<MtpDrafter&>(*peers[index]); };
    Pass pass(session_.model().runtime());
    MtpPass mtp(pass, model(), count, count);
    int vocab = 0;
    for (int i = 0; i < count; ++i) {
      mtp.add(peer(i).session_.states(), peer(i).text_.last(1), peer(i).hidden_);
      vocab = std::max(vocab, draft_vocabulary(peer(i).text_, model().config.shape.vocab));
    }
    const Scratch hidden = mtp.run();
    const Scratch logits(pass, count, vocab);
    model().write_logits(pass, hidden, logits);
    for (int i = 0; i < count; ++i) {
      peer(i).choose({logits.row(i), logits.row(i + 1)});
      std::copy(hidden.row(i), hidden.row(i + 1), peer(i).hidden_.begin());
    }
  }

  std::optional<Guess> guess(std::span<const Token> /*text*/) override {
    if (is_ready_ && !guess_ && reserve_row()) run(std::array<SequenceDrafter*, 1>{this});
    return guess_;
  }

  /// The layer's cache is the session's to count. These are the rows of the penalty and of the sampler.
  std::size_t bytes(int /*length*/) const override {
    const std::size_t rows = (penalty_.factor != 1 ? 1 : 0) + (sampling_.temperature > 0 ? 3 : 0);
    return is_paused_ ? 0 : rows * model().config.shape.vocab * sizeof(float);
  }

  void pause() noexcept override {  // NOLINT(bugprone-exception-escape): the options have been checked
    sampler_ = Sampler(sampling_);
    penalised_ = std::vector<float>();
    is_paused_ = true;
  }
  void resume() noexcept override { is_paused_ = false; }

 private:
  const ModelImpl& model() const { return impl_of(session_.model()); }

  /// Makes the state end before the text's last token, with room for it. Returns false if the pool has none.
  bool reserve_row() const {
    MtpState& state = mtp_state(session_.states());
    state.truncate(static_cast<int>(text_.size()) - 1);
    try {
      state.reserve(1, 0);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::pool_full) throw;
      return false;
    }
    return true;
  }

  /// It draws with the random number that the model will use at this position.
  void choose(std::span<const float> logits) {
    if (penalty_.factor != 1) {
      penalty_.apply(text_, logits, penalised_);
      logits = penalised_;
    }
    guess_ = sampler_.predict(Logits(logits.data(), std::ssize(logits)), text_.size());
  }

  const Session& session_;
  SamplerOptions sampling_;
  Sampler sampler_;
  RepetitionPenalty penalty_;
  std::vector<float> penalised_;
  bool is_paused_ = false;
  // Of the guess in hand:
  std::span<const Token> text_;
  std::vector<float> hidden_;  // before the text's last token: the model's, or after a guess this layer's own
  bool is_ready_ = false;
  std::optional<Guess> guess_;
};

}  // namespace chaku::detail
