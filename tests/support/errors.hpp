#pragma once

#include <gmock/gmock.h>

#include <string>

#include "chaku/base/error.hpp"

namespace chaku::test {

/// Matches a callable that throws `chaku::Error` with this code and a message that holds `words`:
/// `EXPECT_THAT([&] { ... }, fails(ErrorCode::bad_file, "cut off"))`.
inline auto fails(ErrorCode code, const std::string& words) {
  return testing::Throws<Error>(testing::AllOf(testing::Property(&Error::code, code),
                                               testing::Property(&Error::what, testing::HasSubstr(words))));
}

}  // namespace chaku::test
