#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/atomic_file.hpp"
#include "chaku/base/error.hpp"
#include "chaku/base/file.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/model/session.hpp"

// The format is described in docs/session-file.md.
namespace chaku {

/// What a session file holds.
struct RestoredSession {
  Session session;
  std::string note{};  ///< as it was given to `save_session`
};

namespace detail {

struct SessionHeader {
  std::array<char, 8> magic{'C', 'H', 'A', 'K', 'U', 'S', 'E', 'S'};
  std::uint32_t version = 1;
  std::uint32_t value_bytes = 0;  ///< 2 for an F16 cache, 4 for F32
  std::uint64_t fingerprint = 0;
  std::uint32_t layers = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_dim = 0;
  std::uint32_t tokens = 0;
  std::uint32_t cached = 0;
  std::uint32_t note_bytes = 0;
};
static_assert(sizeof(SessionHeader) == 48 && std::endian::native == std::endian::little);

/// The positions in one record of the cache, which is all of it that is held at once.
inline constexpr int session_record_positions = 64;
inline constexpr std::size_t max_session_note_bytes = std::size_t{1} << 30;

/// Reads a file's records in order. Each ends in a checksum that is seeded with the one before.
class RecordReader {
 public:
  explicit RecordReader(const File& file) : file_(file) {}

  template <class T, std::size_t Extent>
  void read(std::span<T, Extent> record) {
    std::uint64_t stored = 0;
    file_.read(offset_, record.size_bytes(), record.data());
    file_.read(offset_ + record.size_bytes(), sizeof stored, &stored);
    checksum_ = hash(std::as_bytes(record), checksum_);
    if (stored != checksum_) file_.reject("is damaged: the checksum of the record at byte ", offset_, " is wrong");
    offset_ += record.size_bytes() + sizeof stored;
  }

 private:
  const File& file_;
  std::uint64_t offset_ = 0;
  std::uint64_t checksum_ = 0;
};

/// Reads the header, and checks it against the model and the file's size, so that its counts can be trusted.
inline SessionHeader read_session_header(const File& file, RecordReader& records, const Model& model) {
  const SessionHeader current;
  SessionHeader header;
  if (file.size() == 0) file.reject("is empty, and so not a chaku session file");
  if (!std::string_view(current.magic.data(), current.magic.size()).starts_with(file.head(current.magic.size()))) {
    file.reject("is not a chaku session file");
  }
  file.read(offsetof(SessionHeader, version), sizeof header.version, &header.version);
  if (header.version != current.version) {
    fail(ErrorCode::unsupported, file.name(), " is a session file of version ", header.version,
         ", and this chaku reads version ", current.version, ": it is from a newer release, or damaged");
  }
  records.read(std::span(&header, 1));

  const Shape& shape = model.config().shape;
  if (header.fingerprint != model.fingerprint() || std::cmp_not_equal(header.layers, shape.layers) ||
      std::cmp_not_equal(header.kv_heads, shape.kv_heads) || std::cmp_not_equal(header.head_dim, shape.head_dim)) {
    file.reject("was saved with another model, or with other weights or another quantisation of this one. ",
                "Load the model that saved it, or start a new session");
  }
  if ((header.value_bytes != 2 && header.value_bytes != 4) || header.cached > header.tokens ||
      header.note_bytes > max_session_note_bytes) {
    file.reject("is damaged: its header is not consistent");
  }

  const std::uint64_t cache_records = ceil_div<std::uint64_t>(header.cached, session_record_positions) * header.layers;
  const std::uint64_t position_bytes =
      std::uint64_t{2} * header.layers * header.kv_heads * header.head_dim * header.value_bytes;
  if (header.cached > file.size() / position_bytes) file.reject("is cut off: it ends at byte ", file.size());
  const std::uint64_t size = sizeof header + header.note_bytes + std::uint64_t{sizeof(Token)} * header.tokens +
                             header.cached * position_bytes + (3 + cache_records) * sizeof(std::uint64_t);
  if (file.size() != size) {
    file.reject(file.size() < size ? "is cut off" : "is damaged", ": it has ", file.size(), " bytes instead of ", size);
  }
  return header;
}

inline RestoredSession restore_session(const Model& model, const File& file, SessionOptions options) {
  RecordReader records(file);
  const SessionHeader header = read_session_header(file, records, model);
  options.cache = header.value_bytes == 2 ? CacheType::f16 : CacheType::f32;
  RestoredSession restored{Session(model, options)};
  if (const int context = restored.session.options().context; std::cmp_greater(header.tokens, context)) {
    fail(ErrorCode::context_full, file.name(), " holds ", header.tokens, " tokens, more than the context of ", context);
  }

  restored.note.resize(header.note_bytes);
  records.read(std::span(restored.note));
  std::vector<Token> tokens(header.tokens);
  records.read(std::span(tokens));
  for (const Token token : tokens) {
    if (token < 0 || token >= model.config().shape.vocab) file.reject("is damaged: the model has no token ", token);
  }
  restored.session.append(tokens);

  std::vector<std::byte> record;
  for (KvPages& cache : SessionAccess::caches(restored.session)) {
    while (const int count = std::min(session_record_positions, static_cast<int>(header.cached) - cache.size())) {
      record.resize(2 * cache.position_bytes() * count);
      records.read(std::span(record));
      cache.import_rows(count, record.data(), record.data() + record.size() / 2);
    }
  }
  return restored;
}

}  // namespace detail

/// Saves the session's tokens and cache, with a `note` of any bytes for the caller's own state. It computes nothing.
/// If this throws, an old file at `path` is as it was.
inline void save_session(const Session& session, const std::filesystem::path& path, std::string_view note = {}) {
  detail::require(note.size() <= detail::max_session_note_bytes, "a session's note has ", note.size(),
                  " bytes, over the limit of ", detail::max_session_note_bytes);
  const Shape& shape = session.model().config().shape;
  detail::SessionHeader header;
  header.value_bytes = detail::element_bytes(session.options().cache);
  header.fingerprint = session.model().fingerprint();
  header.layers = shape.layers;
  header.kv_heads = shape.kv_heads;
  header.head_dim = shape.head_dim;
  header.tokens = session.size();
  header.cached = session.computed();
  header.note_bytes = static_cast<std::uint32_t>(note.size());

  detail::AtomicFile file(path);
  std::uint64_t checksum = 0;
  const auto write_record = [&](auto record) {
    checksum = detail::hash(std::as_bytes(record), checksum);
    file.write(std::as_bytes(record));
    file.write(std::as_bytes(std::span(&checksum, 1)));
  };
  write_record(std::span(&header, 1));
  write_record(std::span(note));
  write_record(session.tokens());
  std::vector<std::byte> record;
  for (const detail::KvPages& cache : detail::SessionAccess::caches(session)) {
    for (int first = 0; first < cache.size(); first += detail::session_record_positions) {
      const int count = std::min(detail::session_record_positions, cache.size() - first);
      record.resize(2 * cache.position_bytes() * count);
      cache.export_rows(first, count, record.data(), record.data() + record.size() / 2);
      write_record(std::span(record));
    }
  }
  file.commit();
}

/// Opens a file that `save_session` wrote with the same model, on any back end. The cache keeps the type that it was
/// saved in, whatever `options.cache` says.
inline RestoredSession restore_session(const Model& model, const std::filesystem::path& path,
                                       const SessionOptions& options = {}) {
  return detail::restore_session(model, detail::File(path), options);
}

/// The same, from the bytes of such a file.
inline RestoredSession restore_session(const Model& model, std::span<const std::byte> bytes,
                                       const SessionOptions& options = {}) {
  return detail::restore_session(model, detail::File("the session in memory", bytes), options);
}

}  // namespace chaku
