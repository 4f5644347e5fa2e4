// What a callback may do to the session that calls it.
#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "chaku/session/session_file.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

void repeat_after_five(std::span<const Token> text, std::span<float> logits) {
  if (text.size() % 17 != 0) logits[text[text.size() - 5]] += 99;
}

class Callbacks : public testing::Test {
 protected:
  /// A fork and a saved copy of the session, as it is now.
  void snapshot() {
    snapshots.push_back(session.fork());
    save_session(session, folder / "saved");
    snapshots.push_back(restore_session(model, folder / "saved").session);
  }

  /// Each must hold the start of the session's final text, and go on from there as a new session would.
  void check_snapshots() {
    for (Session& copy : snapshots) {
      ASSERT_LE(copy.size(), session.size());
      ASSERT_EQ(tokens_of(copy), std::vector(session.tokens().begin(), session.tokens().begin() + copy.size()));
      ASSERT_TRUE(is_like_fresh(copy));
      copy.append(some_tokens(3, 9));
      ASSERT_TRUE(is_like_fresh(copy));
    }
    EXPECT_TRUE(is_like_fresh(session));
  }

  const Model model = toy_model();
  Session session{model, {.chunk = 20}};
  const TempFolder folder;
  std::vector<Session> snapshots;
};

TEST_F(Callbacks, AForkOrASaveInTheMiddleOfAPassIsWhole) {
  const Cancel take = [&] { return snapshot(), false; };
  session.prefill(some_tokens(45), take);
  session.evaluate(
      some_tokens(30, 2), [&](const Outputs&) { snapshot(); }, take);
  EXPECT_EQ(snapshots.size(), 2 * (3 * 2 + 2 * 3));
  check_snapshots();
}

TEST_F(Callbacks, AForkOrASaveDuringSpeculationHoldsNoUncheckedGuess) {
  session.append(some_tokens(10));
  const auto edit = [&](auto text, auto logits) {
    EXPECT_EQ(session.size(), text.size());
    snapshot();
    repeat_after_five(text, logits);
  };
  const Generation result = generate(
      session, {.max_tokens = 45, .speculate = 8, .edit_logits = edit, .cancel = [&] { return snapshot(), false; }},
      [&](const NewToken&) { return snapshot(), true; });
  EXPECT_GT(result.right_guesses, 10);
  EXPECT_GT(result.guesses, result.right_guesses);
  check_snapshots();
}

TEST_F(Callbacks, ChangingOrRunningTheSessionIsAnErrorThatLosesNothing) {
  const std::vector<std::function<void()>> changes{[&] { session.append(1); }, [&] { session.rewind(2); },
                                                   [&] { session.assign(some_tokens(4, 3)); },
                                                   [&] { session.decode(1); }, [&] { session = Session(model); }};
  const auto refused = fails(ErrorCode::bad_argument, "cannot change or run the session");
  session.prefill(some_tokens(10));
  for (const auto& change : changes) {
    int polls = 0;
    const Cancel mid_pass = [&] { return ++polls == 2 && (change(), false); };
    ASSERT_THAT([&] { session.prefill(some_tokens(5), mid_pass); }, refused);
    ASSERT_THAT([&] { session.evaluate(some_tokens(5), [&](const Outputs&) { change(); }); }, refused);
    ASSERT_THAT([&] { generate(session, {.max_tokens = 3, .edit_logits = [&](auto, auto) { change(); }}); }, refused);
    EXPECT_EQ(tokens_of(session), some_tokens(10));
    EXPECT_TRUE(is_like_fresh(session));
  }
}

TEST_F(Callbacks, ATokenThatOnTokenAppendsIsSeenWithOrWithoutSpeculation) {
  std::vector<std::vector<Token>> texts;
  for (const int speculate : {0, 8}) {
    session.assign(some_tokens(10));
    generate(session, {.max_tokens = 60, .speculate = speculate, .edit_logits = repeat_after_five},
             [&](const NewToken&) {
               if (session.size() % 29 == 0) session.append(7);
               return true;
             });
    texts.push_back(tokens_of(session));
    EXPECT_TRUE(is_like_fresh(session));
  }
  EXPECT_EQ(texts[0].size(), 72);
  EXPECT_EQ(texts[1], texts[0]);
}

TEST_F(Callbacks, OneMayRunAnotherSessionOfTheRuntime) {
  session.prefill(some_tokens(30), [&] {
    snapshots.push_back(session.fork());
    return snapshots.back().logits().size() == 0;
  });
  check_snapshots();
}

TEST_F(Callbacks, UnboundedSpeculationComputesLittlePastTheStop) {
  Session looping = session_of(model, some_tokens(10));
  const auto loop = [](auto text, auto logits) { logits[text[text.size() - 5]] += 99; };
  generate(looping, {.max_tokens = 200, .edit_logits = loop});
  int seen = 0;
  const Generation result = generate(looping, {.speculate = std::numeric_limits<int>::max(), .edit_logits = loop},
                                     [&](const NewToken&) { return ++seen < 400; });
  EXPECT_GT(result.right_guesses, 350);
  EXPECT_LT(result.guesses, result.right_guesses + 64);
}

}  // namespace
}  // namespace chaku::test
