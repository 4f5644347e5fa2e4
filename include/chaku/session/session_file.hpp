#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "chaku/base/compiled.hpp"
#include "chaku/session/session.hpp"

// The format is described in docs/session-file.md.
namespace chaku {

/// What a session file holds.
struct RestoredSession {
  Session session;
  std::string note{};  ///< as it was given to `save_session`
};

/// Saves the session's tokens and its layers' states, with a `note` of any bytes for the caller's own state. It
/// computes nothing. If this throws, an old file at `path` is as it was.
CHAKU_INLINE void save_session(const Session& session, const std::filesystem::path& path, std::string_view note = {});

/// Opens a file that `save_session` wrote with the same model, on any back end. The cache keeps the type that it was
/// saved in, whatever `options.cache` says.
CHAKU_INLINE RestoredSession restore_session(const Model& model, const std::filesystem::path& path,
                                             const SessionOptions& options = {});

/// The same, from the bytes of such a file.
CHAKU_INLINE RestoredSession restore_session(const Model& model, std::span<const std::byte> bytes,
                                             const SessionOptions& options = {});

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/session/session_file.ipp"
#endif
