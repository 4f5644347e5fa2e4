#include "common/memory_check.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/io/load.hpp"
#include "chaku/os/free_memory.hpp"
#include "chaku/serve/cache_budget.hpp"
#include "common/loading.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

constexpr std::size_t mebibyte = 1 << 20;
/// Where the weights alone are too large, advice is for a context that is of some use.
constexpr int useful_context = 4096;
/// Where a model's own context does not fit, guesses must leave room for this much: an agent's prompt and some steps.
constexpr int working_context = 16384;

std::size_t mebibytes_for(std::size_t bytes) { return (bytes + mebibyte - 1) / mebibyte; }

/// What a program is to hold.
struct Workload {
  int tokens = 1;      ///< of its longest sequence
  int forks = 0;       ///< more sequences,
  int own_tokens = 0;  ///< which share all but this many of those
  /// The words that ask for a shorter sequence, such as "--context 512". Empty if there are none for that length.
  std::function<std::string(int)> shorter = [](int tokens) { return concat("--context ", tokens); };
};

/// One choice of the flags that decide what a model takes.
class MemoryPlan {
 public:
  /// `cache_memory` is set for an engine, and is 0 for its default.
  MemoryPlan(ModelFlags model, ReplyFlags reply, std::optional<std::size_t> cache_memory = {})
      : model_(std::move(model)),
        reply_(std::move(reply)),
        cache_memory_(cache_memory),
        room_(model_.memory_limit > 0 ? model_.memory_limit : chaku::free_memory()) {
    read_headers();
  }

  int context() const {
    const int own = info_.config.context;
    return model_.session.context > 0 ? std::min(model_.session.context, own) : own;
  }

  /// Whether the memory is there. An engine's budget may yet leave it unused.
  bool has_room_for(const Workload& work) const { return fixed_bytes(work) + cache_bytes(work) <= room_; }

  bool fits(const Workload& work) const {
    if (!cache_memory_) return has_room_for(work);
    const chaku::CacheBudget budget = engine_budget();
    return work.tokens <= budget.context && budget.bytes <= rest(work);
  }

  chaku::CacheBudget engine_budget() const {
    return chaku::plan_cache_budget([&](int tokens) { return cache_bytes({tokens}); }, context(),
                                    cache_memory_.value_or(0), rest({context()}));
  }

  std::size_t cache_bytes(const Workload& work) const {
    const int own_tokens = std::min(work.tokens, work.own_tokens + page_positions);  // with a copy of the last page
    return sequence_bytes(work.tokens) + (work.forks > 0 ? work.forks * sequence_bytes(own_tokens) : 0);
  }

  bool has_mtp() const { return info_.config.has_mtp; }

  /// How many guesses of each sequence fit beside the work. One takes two rows of logits, and at most a recurrent
  /// state.
  std::size_t guesses_beside(const Workload& work) const {
    std::size_t floats = std::size_t{2} * info_.config.shape.vocab;
    for (const int state : info_.config.recurrent_floats) floats += state;
    return (rest(work) - std::min(rest(work), cache_bytes(work))) / (floats * sizeof(float) * (1 + work.forks));
  }

  /// The figures, as a clause.
  std::string needs(const Workload& work) const {
    const std::size_t weights = weight_bytes();
    return concat("the model needs ", mebibytes_for(fixed_bytes(work) + cache_bytes(work)), " MiB (",
                  mebibytes_for(weights), " of weights, ", mebibytes_for(cache_bytes(work)), " of cache and ",
                  mebibytes_for(fixed_bytes(work) - weights), " of scratch), and ", room_ / mebibyte,
                  model_.memory_limit > 0 ? " MiB is the limit" : " MiB is free");
  }

  /// A sentence with each flag that alone would make the work fit. If there is none, it has the mildest combination.
  std::string advice(const Workload& work) const {
    const std::vector<MemoryPlan> weights = with_smaller_weights();
    std::vector<std::string> ways;
    const auto add = [&](const std::string& way) {
      if (!way.empty()) ways.push_back(way);
      return !way.empty();
    };
    const auto add_first = [&](const std::vector<MemoryPlan>& plans) {
      return std::ranges::any_of(plans, [&](const MemoryPlan& plan) { return add(plan.flags_to_fit(work)); });
    };
    if (!add(flags_to_fit(work))) {
      const bool cache_helps = add_first(with_smaller_caches());
      if (!add_first(weights) && !cache_helps) {
        for (auto plan = weights.begin(); plan != weights.end() && !add_first(plan->with_smaller_caches());) ++plan;
      }
    }
    add(flags_to_shorten(work));
    for (auto plan = weights.begin(); plan != weights.end() && ways.empty(); ++plan) add(plan->flags_to_shorten(work));
    if (model_.memory_limit > 0 && !has_room_for(work)) add(with_higher_limit(work).flags_to_fit(work));

    if (ways.empty()) return "No flag would make it fit: use a smaller model or file";
    std::string sentence = "It would fit with " + ways.front();
    for (std::size_t i = 1; i < ways.size(); ++i) sentence += ", or with " + ways[i];
    return sentence;
  }

 private:
  static constexpr int page_positions = 16;

  void read_headers() {
    info_ = chaku::inspect(model_.name, load_options(model_));
    if (reply_.draft.empty()) return;
    const ModelFlags draft = draft_flags(model_, reply_);
    draft_ = chaku::inspect(draft.name, load_options(draft));
  }

  std::size_t weight_bytes() const { return info_.weight_bytes + (draft_ ? draft_->weight_bytes : 0); }

  /// The weights and the scratch memory.
  std::size_t fixed_bytes(const Workload& work) const {
    const int pass = std::min(work.tokens, model_.session.chunk);
    return weight_bytes() + info_.memory_bytes(pass, model_.session) - info_.weight_bytes -
           info_.peak_cache_bytes(pass, model_.session);
  }

  /// What those leave for the caches.
  std::size_t rest(const Workload& work) const { return room_ - std::min(room_, fixed_bytes(work)); }

  /// An engine makes room for a draft's cache within its budget.
  std::size_t sequence_bytes(int tokens) const {
    const std::size_t own = info_.peak_cache_bytes(tokens, model_.session);
    if (!draft_ || cache_memory_) return own;
    return own + draft_->peak_cache_bytes(std::min(tokens, draft_->config.context), model_.session);
  }

  MemoryPlan with_flag(std::string_view flag, std::string_view value) const {
    MemoryPlan plan = *this;
    plan.changes_ += concat(changes_.empty() ? "" : " ", flag, ' ', value);
    return plan;
  }

  /// The mildest first, here and below.
  std::vector<MemoryPlan> with_smaller_weights() const {
    std::vector<MemoryPlan> plans;
    for (const auto& [name, format] : {std::pair("q8_0", chaku::Format::q8_0), {"q4_0", chaku::Format::q4_0}}) {
      MemoryPlan plan = with_flag("--quantize", name);
      plan.model_.quantize = format;
      plan.read_headers();
      if (plan.weight_bytes() < weight_bytes()) plans.push_back(std::move(plan));
    }
    return plans;
  }

  /// Whether a quantised cache can serve keys with a bias shows only in the weights, so those get none.
  std::vector<MemoryPlan> with_smaller_caches() const {
    using enum chaku::CacheType;
    std::vector<MemoryPlan> plans;
    for (const auto& [name, type] : {std::pair("f16", f16), {"q8", q8}, {"q4", q4}}) {
      if (type != f16 && (info_.config.qkv_bias || (draft_ && draft_->config.qkv_bias))) break;
      MemoryPlan plan = with_flag("--cache", name);
      plan.model_.session.cache = type;
      try {
        if (plan.sequence_bytes(context()) < sequence_bytes(context())) plans.push_back(std::move(plan));
      } catch (const chaku::Error& error) {  // its heads are of a size that this cache does not take
        if (error.code() != chaku::ErrorCode::unsupported) throw;
      }
    }
    return plans;
  }

  /// This plan again if the system does not have that much free.
  MemoryPlan with_higher_limit(const Workload& work) const {
    const std::size_t limit = mebibytes_for(fixed_bytes(work) + cache_bytes(work));
    if (limit * mebibyte > chaku::free_memory()) return *this;
    MemoryPlan plan = with_flag("--memory-limit", concat(limit, 'M'));
    plan.room_ = limit * mebibyte;
    return plan;
  }

  /// Those that give this plan, with a --cache-memory if an engine needs another. Empty if the work cannot fit.
  std::string flags_to_fit(const Workload& work) const {
    if (!has_room_for(work)) return "";
    if (fits(work)) return changes_;
    const std::size_t least = cache_bytes(work);
    const std::size_t most = rest(work);
    const std::size_t round = engine_budget().bytes < least ? mebibytes_for(least) : most / mebibyte;
    const bool is_within = round * mebibyte >= least && round * mebibyte <= most;
    return with_flag("--cache-memory", is_within ? concat(round, 'M') : concat(least)).changes_;
  }

  /// The same for the longest sequence that fits.
  std::string flags_to_shorten(const Workload& work) const {
    const auto bytes = [&](int tokens) {
      const Workload less{tokens, work.forks, std::max(0, work.own_tokens - (work.tokens - tokens))};
      return fixed_bytes(less) + cache_bytes(less);
    };
    int longest = chaku::plan_cache_budget(bytes, work.tokens, room_).context;
    if (cache_memory_) longest = std::min(longest, engine_budget().context);
    const bool helps = longest > 0 && longest < work.tokens && (!cache_memory_ || fits({longest}));
    const std::string words = helps ? work.shorter(longest) : "";
    return words.empty() || changes_.empty() ? words : concat(changes_, words.starts_with('-') ? " " : " and ", words);
  }

  ModelFlags model_;
  ReplyFlags reply_;
  std::optional<std::size_t> cache_memory_;
  std::size_t room_;
  chaku::ModelInfo info_;
  std::optional<chaku::ModelInfo> draft_;
  std::string changes_;  // the flags in which it differs from the command line
};

std::string shortfall(const MemoryPlan& plan, const Workload& work, std::string_view purpose) {
  return concat("for ", purpose, ", ", plan.needs(work), ". ", plan.advice(work));
}

std::string context_shortfall(const MemoryPlan& plan, int context) {
  return shortfall(plan, {context}, concat("a context of ", context, " tokens"));
}

[[noreturn]] void refuse_for_memory(const std::string& reason) {
  throw chaku::Error(chaku::ErrorCode::system_limit, "out of memory: " + reason);
}

/// The user's, or else the start of the model's.
int context_to_advise_on(const MemoryPlan& plan, const ModelFlags& model) {
  return model.session.context > 0 ? plan.context() : std::min(plan.context(), useful_context);
}

/// A model's own context is often far longer than its user wants.
const char* severity_of_context(const ModelFlags& model) { return model.session.context > 0 ? "warning: " : "note: "; }

MemoryPlan served_plan(const ServedFlags& flags, std::size_t memory_limit) {
  ModelFlags model = flags.model;
  model.memory_limit = memory_limit;
  return {model, flags.reply, flags.engine.cache_memory};
}

/// The default speculation for some work. That must fit with the MTP layer, and so must the whole context if it does
/// without.
void fit_guessing(ModelFlags& model, ReplyFlags& reply, std::optional<std::size_t> cache_memory,
                  const std::function<Workload(const MemoryPlan&)>& work_for, bool may_fill_context) {
  if (!reply.guesses_by_default) return;
  std::optional<MemoryPlan> plan;
  try {
    model.mtp = true;
    plan.emplace(model, reply, cache_memory);
  } catch (const chaku::Error&) {  // NOLINT(bugprone-empty-catch): the model may well run without that layer
  }
  model.mtp = false;
  if (!plan || plan->has_mtp()) {
    const MemoryPlan plain(model, reply, cache_memory);
    const Workload work = work_for(plain);
    const Workload whole = may_fill_context ? Workload{plain.context()} : work;
    model.mtp = plan && plan->fits(work) && plan->guesses_beside(work) > 0 && (plan->fits(whole) || !plain.fits(whole));
    if (!model.mtp) plan = plain;
  }
  if (cache_memory) return;  // an engine keeps its guesses within its budget
  const Workload work = work_for(*plan);
  int& most = reply.options.speculate;
  most = static_cast<int>(std::min<std::size_t>(most, plan->guesses_beside(plan->fits(work) ? work : Workload{})));
}

void fit_guessing_to_context(ModelFlags& model, ReplyFlags& reply, std::optional<std::size_t> cache_memory) {
  const auto work_for = [&](const MemoryPlan& plan) {
    return Workload{model.session.context > 0 ? plan.context() : std::min(plan.context(), working_context)};
  };
  fit_guessing(model, reply, cache_memory, work_for, /*may_fill_context=*/true);
}

}  // namespace

void fit_guessing_to_prompt(ModelFlags& model, ReplyFlags& reply, std::size_t tokens, int parallel) {
  const auto work_for = [&](const MemoryPlan& plan) {
    const int prompt = static_cast<int>(std::clamp<std::size_t>(tokens, 1, plan.context()));
    const int more = std::min({reply.options.max_tokens, plan.context() - prompt, working_context});
    return Workload{prompt + more, parallel - 1, more};
  };
  fit_guessing(model, reply, std::nullopt, work_for, /*may_fill_context=*/false);
}

void fit_guessing_to_chat(ModelFlags& model, ReplyFlags& reply) { fit_guessing_to_context(model, reply, std::nullopt); }

void fit_guessing_to_server(ServedFlags& flags) {
  fit_guessing_to_context(flags.model, flags.reply, flags.engine.cache_memory);
}

void check_memory_for_prompt(const ModelFlags& model, const ReplyFlags& reply, std::size_t tokens, int max_tokens,
                             int parallel) {
  if (!model.random.empty()) return;
  const MemoryPlan plan(model, reply);
  if (tokens == 0 || tokens > static_cast<std::size_t>(plan.context())) return;  // the session says what is wrong
  const int prompt = static_cast<int>(tokens);
  const Workload reading{.tokens = prompt, .shorter = [](int most) { return concat("a prompt of ", most, " tokens"); }};
  if (!plan.fits(reading)) refuse_for_memory(shortfall(plan, reading, concat("a prompt of ", prompt, " tokens")));

  const int more = std::min(max_tokens, plan.context() - prompt);
  const Workload writing{prompt + more, parallel - 1, more,
                         [&](int most) { return most > prompt ? concat("-n ", most - prompt) : ""; }};
  if (!plan.fits(writing)) {
    const std::string replies = parallel > 1 ? concat(parallel, " replies") : "a reply";
    report("warning: " + shortfall(plan, writing, concat("the prompt and ", replies, " of ", more, " tokens")));
  } else if (model.session.context > 0 && !plan.fits({plan.context()})) {
    report("warning: " + context_shortfall(plan, plan.context()));
  }
}

void check_memory_for_chat(const ModelFlags& model, const ReplyFlags& reply) {
  const MemoryPlan plan(model, reply);
  if (!plan.fits({})) refuse_for_memory(context_shortfall(plan, context_to_advise_on(plan, model)));
  if (!plan.fits({plan.context()})) report(severity_of_context(model) + context_shortfall(plan, plan.context()));
}

std::size_t check_memory_for_server(const ServedFlags& flags) {
  const MemoryPlan plan = served_plan(flags, flags.model.memory_limit);
  const chaku::CacheBudget budget = plan.engine_budget();
  const std::size_t given = flags.engine.cache_memory;
  require(given == 0 || budget.context > 0, "a --cache-memory of ", given, " bytes is too small: one page of ",
          flags.model.name, " takes ", plan.cache_bytes({}));
  if (!plan.has_room_for({}) || budget.context == 0) {
    refuse_for_memory(context_shortfall(plan, context_to_advise_on(plan, flags.model)));
  }
  if (!plan.fits({plan.context()})) {
    const bool is_too_large = !plan.fits({budget.context});
    report(concat(is_too_large ? "warning: " : severity_of_context(flags.model), given > 0 ? "a" : "the default",
                  " --cache-memory of ", mebibytes_for(budget.bytes), " MiB ",
                  is_too_large ? "is more than the model leaves" : concat("holds ", budget.context, " tokens"), "; ",
                  context_shortfall(plan, plan.context())));
  }
  return budget.bytes;
}

std::string advise_on_served_model(const ServedFlags& flags, std::size_t capacity) {
  const MemoryPlan plan = served_plan(flags, capacity);
  return plan.advice({std::min(plan.context(), useful_context)});
}

}  // namespace programs
