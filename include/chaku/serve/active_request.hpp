#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/chat/call_checkpoint.hpp"
#include "chaku/chat/divergence_points.hpp"
#include "chaku/serve/prefix_store.hpp"
#include "chaku/serve/response_stream.hpp"
#include "chaku/serve/token_scores.hpp"
#include "chaku/session/prefix_cache.hpp"
#include "chaku/session/suspended_pass.hpp"

namespace chaku::detail {

/// A request inside the engine: its session, and what becomes of each step's results. One that scores or embeds first
/// *reads* its prompt's hidden states. Nothing here but the session holds cache pages, and all that follows depends on
/// the tokens alone. So a request can lose its cache between any two steps, and go on unchanged.
class ActiveRequest {
 public:
  /// `llm` must outlive it. Requests that were submitted together have the same `submission`. `reading` is
  /// as for `LanguageModel::reply`, and `landmarks` as for `divergence_points`.
  ActiveRequest(const LanguageModel& llm, const Request& request, std::span<const Token> prompt,
                const SessionOptions& options, std::uint64_t submission,
                const ReplyStreamOptions& reading = {.is_plain = true}, Landmarks landmarks = {})
      : session_(llm.model(), options),
        client_(request.client),
        submission_(submission),
        message_ends_(llm.message_ends()),
        top_tokens_(request.top_tokens),
        scores_tokens_(request.options.generation.log_probabilities),
        cancel_([channel = channel_, own = request.options.generation.cancel] {
          return channel->is_cancelled || (own && own());
        }) {
    session_.append(prompt);
    response_.usage.prompt_tokens = session_.size();
    saves_ = {session_.size(), message_ends_};
    report_progress();
    if (request.embed) {
      unread_from_ = pooler_.emplace(llm.model().config(), *request.embed).first_position(session_.size());
    } else {
      if (request.score_prompt) unread_from_ = 0;
      plan_checkpoints(reading.is_plain, landmarks);
      start_generating(llm, request, prompt, reading);
    }
  }
  ActiveRequest(const ActiveRequest&) = delete;
  ActiveRequest& operator=(const ActiveRequest&) = delete;

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  const Session& session() const { return session_; }
  Generator& generator() { return *generator_; }
  const std::string& client() const { return client_; }
  std::uint64_t submission() const { return submission_; }

  bool is_reading() const { return unread_from_ >= 0; }
  /// Whether one row of a step gives it a token.
  bool is_decoding() const { return !is_reading() && session_.computed() >= session_.size() - 1; }
  /// The layer at which its prompt's pass is suspended, or 0.
  int next_layer() const { return suspended_.layer; }
  /// Whether its prompt's tokens each need logits.
  bool is_scoring() const { return is_reading() && !pooler_; }
  bool is_done() const { return has_stopped_ || (!is_reading() && (!generator_ || generator_->done())); }
  /// A document that was embedded is seldom sent again, and would push conversations out of the prefix cache.
  bool is_worth_caching() const { return !pooler_; }

  PrefixQuery query() const {
    return {client_, session_, is_reading() ? unread_from_ : session_.size(), held_, message_ends_};
  }
  /// How many of its tokens another request may take, once they are computed.
  int hit_for(const PrefixQuery& other) const {
    if (other.client != client_ || !other.can_use(session_.states())) return 0;
    return other.hit_in(session_.tokens(), {&response_.usage.prompt_tokens, 1});
  }

  /// With a checkpoint there, its cache can later take the place of the one that it began from.
  void use_cache(Prefix prefix) {
    if (prefix.length == 0) return;
    session_.resume_from(*prefix.cache, prefix.length);
    keep_hit(prefix.length);
  }
  /// Moves its cache to `prefixes`, as it ends or is paused.
  void give_up_cache(PrefixCache& prefixes) {
    load_.reset();
    const int length = session_.computed();
    std::vector<int> ends{response_.usage.prompt_tokens};
    if (is_done() && length > ends.front()) ends.push_back(length);
    if (is_worth_caching()) prefixes.keep(client_, session_, std::move(ends), turn_);
    held_ = std::max(held_, length);
    suspended_ = {};
    session_.clear_cache();
    allow_guesses(0);
    if (generator_ && !is_done()) generator_->pause();
  }

  /// What it may read in place of computing it.
  StoredHit stored_hit() const {
    return stored_hit_.is_long == session_.states().is_long() ? stored_hit_ : StoredHit{};
  }
  void set_stored_hit(const StoredHit& hit) { stored_hit_ = hit; }
  /// Null unless it is reading that hit, or about to. It takes no part in a step meanwhile.
  PrefixLoad* load() const { return load_.get(); }
  void plan_load(PrefixStore& store) {
    load_ = store.load(client_, session_, stored_hit_);
    session_.clear_cache();
  }
  /// Once its load is done. Returns the positions that were read, or nothing if it has to begin again.
  std::optional<int> finish_load() {
    const std::unique_ptr<PrefixLoad> load = std::move(load_);
    if (load->has_failed()) {
      stored_hit_ = load->shorter_hit();
      return std::nullopt;
    }
    const int positions = load->resume(session_);
    keep_hit(session_.computed());
    return positions;
  }
  /// Queues what it has computed for the store, if that is due.
  void save(PrefixStore& store) {
    if (is_worth_caching()) store.save(client_, session_, saves_, is_done());
  }

  /// Asks for a checkpoint at the end of a hit.
  void keep_hit(int length) {
    if (is_worth_caching()) session_.add_checkpoint(length, Priority::likely);
  }
  /// After each step that leaves it unfinished.
  void checkpoint_reply() {
    if (reply_) call_checkpoint_.update(session_, reply_->message());
  }
  bool free_checkpoint(Priority highest) { return session_.free_checkpoint(highest); }

  /// The most guesses in a step that it asks for, and that it is allowed. Its memory counts those that it is allowed.
  int most_guesses() const { return most_guesses_; }
  int allowed_guesses() const { return allowed_guesses_; }
  void allow_guesses(int most) {
    allowed_guesses_ = std::min(most, most_guesses_);
    if (!generator_) return;
    generator_->limit_guesses(allowed_guesses_);
    if (allowed_guesses_ > 0) generator_->speculation().resume();
  }
  std::shared_ptr<KeptCache> drafters_kept_cache() {
    return generator_ ? generator_->speculation().kept_cache() : nullptr;
  }

  /// The memory that its cache has yet to take, for all its pending tokens and a step's guesses.
  std::size_t bytes_wanted() const {
    const int length = std::min(session_.size() + allowed_guesses_, session_.options().context);
    if (load_) return load_->bytes_wanted(length, session_.options().chunk, allowed_guesses_);
    return session_.states().bytes_to_grow(length - session_.computed(), session_.options().chunk, allowed_guesses_);
  }

  /// The memory that it holds beside its pages: its tokens, their page tables, its results, rows of logits, and its
  /// drafter's cache.
  std::size_t own_bytes() const {
    // The sampler and the penalties have two rows between them, from its first token on.
    const std::size_t rows = 1 + (has_begun_ && generator_ ? 2 + allowed_guesses_ : 0);
    const std::size_t scores = response_.scores.size() + response_.prompt_scores.size();
    // The reader's channel may hold the results a second time.
    const std::size_t results =
        (reply_ ? reply_->text().size() : 0) + scores * (sizeof(ScoredToken) + top_tokens_ * sizeof(TokenScore));
    return (rows * session_.last_logits().size() + hidden_.capacity() + suspended_.hidden.capacity()) * sizeof(float) +
           2 * results + (session_.tokens().size() + response_.usage.new_tokens) * sizeof(Token) +
           session_.states().table_bytes() + (generator_ ? generator_->drafter_bytes() : 0);
  }

  /// Notes that it runs from now on. Returns whether that is for the first time.
  bool begin() {
    if (std::exchange(has_begun_, true)) return false;
    response_.usage.cached_tokens = session_.computed();
    report_progress();
    return true;
  }

  void report_progress() const {
    const Usage& usage = response_.usage;
    channel_->report({usage.prompt_tokens, usage.cached_tokens, std::min(session_.computed(), usage.prompt_tokens)});
  }

  /// Its part of a pass over prompts.
  StepRequest prompt_step() {
    return {.session = &session_,
            .cancel = &cancel_,
            .hidden_from = unread_from_,
            .outputs = &hidden_,
            .suspended = &suspended_};
  }

  /// Takes that part's error, or the hidden states that it reads.
  void take_prompt_step(const StepRequest& step) {
    attempt([&] {
      if (step.error) std::rethrow_exception(step.error);
      if (!is_reading() || session_.computed() <= unread_from_) return;
      pooler_ ? pooler_->add(hidden_) : score_prompt();
      unread_from_ = session_.computed();
      if (unread_from_ == session_.size()) finish_reading();
    });
  }

  void poll_cancel() {
    attempt([&] {
      if (cancel_()) fail(ErrorCode::cancelled, "the request was cancelled");
    });
  }

  /// Ends it: as cancelled if that is what `error` says.
  void stop(const std::exception_ptr& error) noexcept {
    has_stopped_ = true;
    response_.stop_reason = StopReason::error;
    response_.error = error;
    try {
      std::rethrow_exception(error);
    } catch (const Error& known) {
      if (known.code() != ErrorCode::cancelled) return;
      response_.stop_reason = StopReason::cancelled;
      response_.error = nullptr;
    } catch (...) {  // NOLINT(bugprone-empty-catch): it is kept above
    }
  }

  /// Once it is done: sends the text that was held back, and gives the whole.
  Response finish() noexcept {
    if (!generator_) return std::move(response_);
    attempt([&] {
      Generation result = generator_->result();
      if (has_stopped_) {
        result.stop_reason = response_.stop_reason;
        result.error = response_.error;
      }
      static_cast<Generation&>(response_) = std::move(result);
      send(reply_->finish(response_));
    });
    return std::move(response_);
  }

  int new_tokens() const { return response_.usage.new_tokens; }

  /// What the `StepRunner` notes of the pass that its prompt was last in.
  struct PromptPass {
    std::uint64_t turn = 0;    ///< the lowest is next, and the prompts of one pass have the same
    double slowest_layer = 0;  ///< so far, in seconds
  } prompt_pass;

 private:
  template <class Work>
  void attempt(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      stop(std::current_exception());
    }
  }

  /// Each goes back to the last position at which a hit may end. A plain text may be a conversation that the client has
  /// written out, or come again with another ending. That is worth more states only if it is long, and the model cannot
  /// go back a little by itself.
  void plan_checkpoints(bool is_plain, Landmarks landmarks) {
    const std::span<const Token> prompt = session_.tokens();
    const int size = session_.size();
    const int margin = session_.states().rewind_margin();
    const auto add = [&](int position, Priority priority) {
      position = position < size ? last_boundary(prompt.first(position), message_ends_) : size;
      session_.add_checkpoint(position, priority);
      if (priority == Priority::vital) saves_.vital.push_back(position);
    };
    if (is_plain && (size <= 2 * hit_block || margin > 0)) return add(size, Priority::vital);
    const auto points = divergence_points(session_, message_ends_, landmarks);
    for (const auto [position, priority] : points) {
      add(position, priority);
      if (priority == Priority::vital && margin != LayerState::unlimited) {
        turn_ = {points.front().position, std::max(turn_.opening, position), size};
      }
    }
  }

  void start_generating(const LanguageModel& llm, const Request& request, std::span<const Token> prompt,
                        const ReplyStreamOptions& reading) {
    reply_ = llm.reply_stream(prompt, reading, request.options);
    GenerateOptions options = llm.for_reply(request.options, prompt, &reply_->message());
    options.cancel = cancel_;
    if (options.drafter) options.drafter = options.drafter->for_client(client_);
    most_guesses_ = guess_limit(options);
    generator_.emplace(session_, std::move(options), [this](const NewToken& token) { return take_token(token); });
    allow_guesses(0);
  }

  /// The session has the token by now, and still the logits that it was chosen from.
  bool take_token(const NewToken& token) {
    ++response_.usage.new_tokens;
    std::vector<ScoredToken>& scores = response_.scores;
    if (scores_tokens_) {
      scores.push_back(with_top_tokens({token.id, token.log_probability}, session_.last_logits(), top_tokens_));
    }
    send(reply_->take(token), std::span(scores).last(scores_tokens_ ? 1 : 0));
    return !reply_->stopped();
  }

  void send(const ReplyPiece& piece, std::span<const ScoredToken> scores = {}) {
    if (!piece.reasoning.empty()) response_.reasoning_tokens = response_.usage.new_tokens;
    channel_->send(piece, scores);
  }

  /// A position's hidden state predicts the next token, so the prompt's last has nothing to score.
  void score_prompt() {
    const int end = std::min(session_.computed() + 1, session_.size());
    score_tokens(session_.model(), hidden_, session_.tokens().first(end).subspan(unread_from_ + 1), top_tokens_,
                 response_.prompt_scores);
  }

  void finish_reading() {
    unread_from_ = -1;
    hidden_ = std::vector<float>();
    if (pooler_) {
      response_.embedding = pooler_->result();
      return;
    }
    channel_->send({}, {}, response_.prompt_scores);
  }

  std::shared_ptr<Channel> channel_ = std::make_shared<Channel>();
  Session session_;
  std::string client_;
  std::uint64_t submission_;
  std::span<const Token> message_ends_;
  int top_tokens_;
  bool scores_tokens_;
  Cancel cancel_;
  Response response_;
  Turn turn_;
  int held_ = 0;  // the most positions that its cache had when it was given up
  bool has_begun_ = false;
  bool has_stopped_ = false;  // by `stop`
  SuspendedPass suspended_;
  // For the `PrefixStore`:
  StoredHit stored_hit_;
  std::unique_ptr<PrefixLoad> load_;
  SaveSchedule saves_;
  // To read:
  int unread_from_ = -1;  // the first position whose hidden state is yet to come; -1 for none
  std::vector<float> hidden_;
  std::optional<Pooler> pooler_;
  // To generate:
  std::optional<Generator> generator_;
  std::optional<ReplyStream> reply_;
  CallCheckpoint call_checkpoint_;
  int most_guesses_ = 0;
  int allowed_guesses_ = 0;
};

}  // namespace chaku::detail
