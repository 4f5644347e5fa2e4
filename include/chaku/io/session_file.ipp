#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "chaku/base/atomic_file.hpp"
#include "chaku/base/file.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/io/session_file.hpp"
#include "chaku/io/session_header.hpp"

namespace chaku {

namespace detail {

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

/// A cache of floats is saved as version 1, which every release opens.
inline SessionHeader header_for(const CacheLayout& layout) {
  const auto bits = static_cast<std::uint32_t>(layout.value_bits);
  if (layout.is_quantised()) return {.version = 2, .value_size = bits};
  return {.version = 1, .value_size = bits / 8};
}

inline const CacheLayout* stored_layout(const SessionHeader& header) {
  const auto is_it = [&](const CacheLayout& layout) {
    const SessionHeader own = header_for(layout);
    return own.version == header.version && own.value_size == header.value_size;
  };
  const auto* const found = std::find_if(cache_layouts.begin(), cache_layouts.end(), is_it);
  return found != cache_layouts.end() ? found : nullptr;
}

[[noreturn]] inline void reject_other_model(const File& file, const Network& network) {
  const auto lacks_one = [](const AnyLayer& layer) { return !layer.has_fingerprint(); };
  const auto is_unique = [](const PlacedHook& hook) { return hook.is_unique; };
  const bool is_unknown = std::any_of(network.layers.begin(), network.layers.end(), lacks_one) ||
                          std::any_of(network.hooks.begin(), network.hooks.end(), is_unique);
  file.reject(
      "was saved with another model, or with other weights or another quantisation of this one. ",
      is_unknown ? "This one has a layer or a hook without a fingerprint, which no other model can match. " : "",
      "Load the model that saved it, or start a new session");
}

/// Reads the header, and checks it against the model and the file's size, so that its counts can be trusted.
inline SessionHeader read_session_header(const File& file, RecordReader& records, const Model& model) {
  const SessionHeader current;
  SessionHeader header;
  if (file.size() == 0) file.reject("is empty, and so not a chaku session file");
  if (!std::string_view(current.magic.data(), current.magic.size()).starts_with(file.head(current.magic.size()))) {
    file.reject("is not a chaku session file");
  }
  file.read(offsetof(SessionHeader, version), sizeof header.version, &header.version);
  if (header.version < 1 || header.version > latest_session_version) {
    fail(ErrorCode::unsupported, file.name(), " is a session file of version ", header.version,
         ", and this chaku reads versions 1 to ", latest_session_version, ": it is from a newer release, or damaged");
  }
  records.read(std::span(&header, 1));

  const Shape& shape = model.config().shape;
  if (header.fingerprint != model.fingerprint() || static_cast<int>(header.layers) != shape.layers ||
      static_cast<int>(header.kv_heads) != shape.kv_heads || static_cast<int>(header.head_dim) != shape.head_dim) {
    reject_other_model(file, network_of(model));
  }
  if (stored_layout(header) == nullptr || header.cached > header.tokens || header.note_bytes > max_session_note_bytes) {
    file.reject("is damaged: its header is not consistent");
  }

  const SessionCache& cache = network_of(model).empty_cache(stored_layout(header)->type);
  std::uint64_t cache_records = 0;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.layer(layer) != nullptr)
      cache_records += ceil_div<std::uint64_t>(header.cached, session_record_positions);
  }
  const std::uint64_t position_bytes = cache.position_bytes();
  if (position_bytes > 0 && header.cached > file.size() / position_bytes) {
    file.reject("is cut off: it ends at byte ", file.size());
  }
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
  options.cache = stored_layout(header)->type;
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
  SessionCache& cache = restored.session.state().cache;
  const auto cached = static_cast<int>(header.cached);
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.layer(layer) == nullptr) continue;
    KvPages& pages = cache.layer(layer)->pages();
    while (const int count = std::min(session_record_positions, cached - pages.size())) {
      record.resize(pages.position_bytes() * count);
      records.read(std::span(record));
      pages.import_rows(count, record.data());
    }
  }
  cache.commit(cached);
  return restored;
}

}  // namespace detail

CHAKU_INLINE void save_session(const Session& session, const std::filesystem::path& path, std::string_view note) {
  detail::require(note.size() <= detail::max_session_note_bytes, "a session's note has ", note.size(),
                  " bytes, over the limit of ", detail::max_session_note_bytes);
  const Shape& shape = session.model().config().shape;
  detail::SessionHeader header = detail::header_for(detail::layout_of(session.options().cache));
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
  const detail::SessionCache& cache = session.state().cache;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.layer(layer) == nullptr) continue;
    const detail::KvPages& pages = cache.layer(layer)->pages();
    for (int first = 0; first < cache.size(); first += detail::session_record_positions) {
      const int count = std::min(detail::session_record_positions, cache.size() - first);
      record.resize(pages.position_bytes() * count);
      pages.export_rows(first, count, record.data());
      write_record(std::span(record));
    }
  }
  file.commit();
}

CHAKU_INLINE RestoredSession restore_session(const Model& model, const std::filesystem::path& path,
                                             const SessionOptions& options) {
  return detail::restore_session(model, detail::File(path), options);
}

CHAKU_INLINE RestoredSession restore_session(const Model& model, std::span<const std::byte> bytes,
                                             const SessionOptions& options) {
  return detail::restore_session(model, detail::File("the session in memory", bytes), options);
}

}  // namespace chaku
