#pragma once

#include <algorithm>
#include <atomic>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

#include "chaku/base/handle.hpp"
#include "chaku/generate/drafter.hpp"
#include "chaku/generate/mtp_drafter.hpp"
#include "chaku/generate/prompt_lookup.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/prefix_cache.hpp"

namespace chaku {
namespace detail {

class LookupDrafter : public SequenceDrafter {
 public:
  bool is_free() const override { return true; }
  std::optional<Guess> guess(std::span<const Token> text) override { return lookup_.guess(text); }
  void learn(std::span<const Token> text, Token next) override { lookup_.learn(text, next); }

 private:
  PromptLookup lookup_;
};

class UserDrafter : public SequenceDrafter {
 public:
  explicit UserDrafter(GuessNext guess_next) : guess_next_(std::move(guess_next)) {}

  std::optional<Guess> guess(std::span<const Token> text) override { return guess_next_(text); }

 private:
  GuessNext guess_next_;
};

/// A draft model, and its cache of the last text that it read: a chat's next turn, or another fork of one prompt,
/// goes on from that. A thread that finds it locked does without.
struct DraftModel final : KeptCache {
  DraftModel(Model draft, int shared) : model(std::move(draft)), shared_tokens(shared) {}

  std::size_t bytes() const override { return last_bytes; }
  bool free() override {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return false;
    last = PrefixCache(1);
    return last_bytes.exchange(0) > 0;
  }

  Model model;
  int shared_tokens;
  std::mutex mutex;
  PrefixCache last{1};
  std::atomic<std::size_t> last_bytes = 0;
};

class ModelDrafter : public SequenceDrafter {
 public:
  ModelDrafter(std::shared_ptr<DraftModel> draft, const DraftTarget& target)
      : draft_(std::move(draft)),
        session_(draft_->model, {.cache = target.session.options().cache, .chunk = target.session.options().chunk}),
        sampler_(target.sampling),
        penalty_(target.penalty),
        client_(target.client),
        relative_size_(static_cast<double>(draft_->model.weight_bytes()) /
                       static_cast<double>(target.session.model().weight_bytes())) {
    const int own = draft_->model.config().shape.vocab;
    const int wanted = target.session.model().config().shape.vocab;
    vocab_ = std::min(own, wanted);
    require(own == wanted || (draft_->shared_tokens > 0 && draft_->shared_tokens <= vocab_),
            "the draft model has another vocabulary: ", own, " tokens, where the model has ", wanted,
            ". Take a smaller model of the same family");
    known_ids_ = draft_->shared_tokens > 0 ? std::min(draft_->shared_tokens, vocab_) : vocab_;
  }
  ModelDrafter(const ModelDrafter&) = delete;
  ModelDrafter& operator=(const ModelDrafter&) = delete;
  ~ModelDrafter() override {
    try {
      keep_cache();
    } catch (...) {  // NOLINT(bugprone-empty-catch): it is only a saving
    }
  }

  const void* prepare(std::span<const Token> text, int tokens_left, const Cancel& cancel) override {
    is_paused_ = false;
    text_.clear();
    std::copy_if(text.begin(), text.end(), std::back_inserter(text_), [&](Token token) { return token < known_ids_; });
    // Guesses stop short of LongRoPE's other table, or each wrong one would have the whole text computed twice.
    const int short_context = draft_->model.config().rope.short_context;
    const bool changes_table = short_context > 0 && std::ssize(text_) == short_context + 1;
    is_ready_ = !text_.empty() && std::ssize(text_) <= session_.options().context && !changes_table;
    if (!is_ready_) return nullptr;
    session_.assign(text_);
    if (std::exchange(is_first_guess_, false)) session_.checkpoint_if_recurrent();  // where a wrong guess goes back to
    if (pending() > short_lag) catch_up(tokens_left, cancel);
    return is_ready_ ? &impl_of(draft_->model) : nullptr;
  }

  void run(std::span<SequenceDrafter* const> peers) override {
    batch_.clear();
    for (SequenceDrafter* peer : peers) batch_.push_back(peer->session());
    advance_all(batch_);
  }

  Session* session() override { return &session_; }

  /// It draws with the random number that the model will use at this position.
  std::optional<Guess> guess(std::span<const Token> text) override {
    if (!is_ready_) return std::nullopt;
    const std::span<const float> logits(session_.logits().data(), vocab_);
    penalty_.apply(text_, logits, penalised_);
    return sampler_.predict(Logits(penalised_.data(), vocab_), text.size());
  }

  void learn(std::span<const Token> /*text*/, Token /*next*/) override { is_first_guess_ = true; }

  std::size_t bytes(int length) const override {
    const SessionOptions& options = session_.options();
    if (is_paused_) return 0;
    const std::size_t plain = cache_bytes(draft_->model, std::min(length, options.context), options.cache);
    const bool has_checkpoints = !session_.states().checkpoints().empty();
    return has_checkpoints ? std::max(plain, session_.cache_bytes() + session_.states().bytes_to_grow(1, 1)) : plain;
  }

  void pause() noexcept override {  // NOLINT(bugprone-exception-escape): no callback holds this session
    session_.clear_cache();
    is_paused_ = true;
  }
  void resume() noexcept override { is_paused_ = false; }
  std::shared_ptr<KeptCache> kept_cache() const override { return draft_; }

 private:
  static constexpr int short_lag = 16;

  int pending() const { return session_.size() - session_.computed(); }

  /// Texts that no client has are kept apart from every client's.
  std::string cache_owner() const { return client_ ? "client " + *client_ : ""; }

  void keep_cache() {
    const std::unique_lock lock(draft_->mutex, std::try_to_lock);
    if (!lock || session_.computed() == 0) return;
    const std::size_t held = bytes(session_.computed());
    draft_->last.keep(cache_owner(), session_);
    draft_->last_bytes = held + draft_->last.bytes();
  }

  void catch_up(int tokens_left, const Cancel& cancel) {
    if (const std::unique_lock lock(draft_->mutex, std::try_to_lock); lock) {
      const int size = session_.size();
      const Prefix hit = draft_->last.find({cache_owner(), session_, size, client_ ? 0 : size}).best;
      if (hit.length > session_.computed()) session_.resume_from(*hit.cache, hit.length);
    }
    if (client_) session_.checkpoint(session_.size() / hit_block * hit_block);
    // A prompt's token takes about a sixth of a step, and guesses save about half of the steps that are left.
    is_ready_ = pending() * relative_size_ / 6 <= std::max(1, tokens_left / 2);
    if (!is_ready_) return;
    session_.logits(cancel);
    keep_cache();
  }

  std::shared_ptr<DraftModel> draft_;
  Session session_;
  Sampler sampler_;
  RepetitionPenalty penalty_;
  std::optional<std::string> client_;
  double relative_size_;
  int vocab_ = 0;
  int known_ids_ = 0;  // a token beyond them, such as one that was added to the larger model, is left out
  std::vector<Token> text_;
  bool is_paused_ = false;
  bool is_first_guess_ = true;  // of a step, so the text holds none yet
  bool is_ready_ = false;       // the session holds the text
  std::vector<float> penalised_;
  std::vector<Session*> batch_;
};

}  // namespace detail

CHAKU_INLINE Drafter::Drafter()
    : start_([](const detail::DraftTarget&) { return detail::make_handle<detail::LookupDrafter>(); }) {}

CHAKU_INLINE Drafter::Drafter(const Model& draft, int shared_tokens)
    : start_(
          [shared = detail::make_handle<detail::DraftModel>(draft, shared_tokens)](const detail::DraftTarget& target) {
            return detail::make_handle<detail::ModelDrafter>(shared, target);
          }) {}

CHAKU_INLINE Drafter::Drafter(GuessNext guess_next) {
  detail::require(guess_next != nullptr, "the drafter's function is empty");
  start_ = [own = std::move(guess_next)](const detail::DraftTarget&) {
    return detail::make_handle<detail::UserDrafter>(own);
  };
}

CHAKU_INLINE Drafter Drafter::mtp() {
  Drafter drafter;
  drafter.start_ = [](const detail::DraftTarget& target) { return detail::make_handle<detail::MtpDrafter>(target); };
  return drafter;
}

CHAKU_INLINE Drafter Drafter::for_client(std::string client) const {
  Drafter drafter = *this;
  drafter.start_ = [start = start_, own = std::move(client)](const detail::DraftTarget& target) {
    return start({target.session, target.sampling, target.penalty, own});
  };
  return drafter;
}

}  // namespace chaku
