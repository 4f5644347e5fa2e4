// Session files that each release's own code saved. A file's name gives the release's commit, or the file's
// version, and the tiny model.
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "support/files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

TEST(SavedByARelease, ASessionOpensWholeAndGoesOnWithTheRightLogits) {
  struct Saved {
    std::string release;
    std::string model;
    int version;
    CacheType cache;
    int tokens;
  };
  for (const Saved& saved : {Saved{"bf334f1", "llama3", 1, CacheType::f16, 20},
                             {"bf334f1", "gguf_qwen2", 1, CacheType::f32, 12},
                             {"0e82dbc", "gguf_gemma2", 1, CacheType::f16, 20},
                             {"0e82dbc", "qwen3_moe", 2, CacheType::q8, 20},
                             {"0e82dbc", "gemma3_text", 3, CacheType::f16, 170},
                             {"version4", "lfm2", 4, CacheType::f16, 20},
                             {"version4", "qwen3_5", 4, CacheType::f16, 21}}) {
    SCOPED_TRACE(saved.model);
    const std::string path = CHAKU_SOURCE_DIR "/tests/session/" + saved.release + "-" + saved.model + ".session";
    EXPECT_EQ(read_file(path)[8], saved.version);
    const Model model = load(committed("models/tiny_" + saved.model), {.runtime = Runtime({.threads = 1})});
    auto [session, note] = restore_session(model, std::filesystem::path(path));
    std::vector<Token> text(saved.tokens);
    for (int i = 0; i < saved.tokens; ++i) text[i] = (i * i + i / 3) % 31;
    EXPECT_EQ(note, "note");
    EXPECT_EQ(tokens_of(session), text);
    EXPECT_EQ(session.computed(), saved.tokens);
    EXPECT_EQ(session.options().cache, saved.cache);

    // Another back end may have saved it, so the gap is set against that from a text with other tokens.
    Session fresh = session_of(model, text, {.cache = saved.cache});
    const float gap = (session.decode(5) - fresh.decode(5)).norm();
    text.assign(text.size(), 7);
    Session other = session_of(model, text, {.cache = saved.cache});
    EXPECT_LT(gap, 0.03F * (other.decode(5) - fresh.logits()).norm());
  }
}

}  // namespace
}  // namespace chaku::test
