#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "chaku/base/hash.hpp"
#include "chaku/model/validate.hpp"
#include "chaku/os/atomic_file.hpp"
#include "chaku/os/file.hpp"
#include "chaku/session/session_file.hpp"
#include "chaku/session/session_fingerprint.hpp"
#include "chaku/session/session_header.hpp"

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

/// A cache is saved in the oldest version that can hold it, which the most releases open.
inline SessionHeader header_for(const CacheLayout& layout, bool has_lost_pages) {
  const auto bits = static_cast<std::uint32_t>(layout.value_bits);
  if (has_lost_pages) return {.version = windowed_session_version, .value_size = bits};
  if (layout.is_quantised()) return {.version = 2, .value_size = bits};
  return {.version = 1, .value_size = bits / 8};
}

inline const CacheLayout* stored_layout(const SessionHeader& header) {
  const auto is_it = [&](const CacheLayout& layout) {
    const SessionHeader own = header_for(layout, header.version == windowed_session_version);
    return own.version == header.version && own.value_size == header.value_size;
  };
  const auto* const found = std::find_if(cache_layouts.begin(), cache_layouts.end(), is_it);
  return found != cache_layouts.end() ? found : nullptr;
}

[[noreturn]] inline void reject_other_model(const File& file, const ModelImpl& network) {
  const auto lacks_one = [](const AnyLayer& layer) { return !layer.has_fingerprint(); };
  const auto is_unique = [](const PlacedHook& hook) { return hook.is_unique; };
  const bool is_unknown = std::any_of(network.layers.begin(), network.layers.end(), lacks_one) ||
                          std::any_of(network.hooks.begin(), network.hooks.end(), is_unique);
  file.reject(
      "was saved with another model, or with other weights or another quantisation of this one. ",
      is_unknown ? "This one has a layer or a hook without a fingerprint, which no other model can match. " : "",
      "Load the model that saved it, or start a new session");
}

/// Reads the header, and checks it against the model's sizes.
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
  if (static_cast<int>(header.layers) != shape.layers || static_cast<int>(header.kv_heads) != shape.kv_heads ||
      static_cast<int>(header.head_dim) != shape.head_dim) {
    reject_other_model(file, impl_of(model));
  }
  if (stored_layout(header) == nullptr || header.cached > header.tokens || header.note_bytes > max_session_note_bytes) {
    file.reject("is damaged: its header is not consistent");
  }
  return header;
}

/// For each layer, the first position that it holds.
inline std::vector<std::uint32_t> first_positions(const SessionCache& cache) {
  std::vector<std::uint32_t> firsts(cache.layers());
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.layer(layer) != nullptr) firsts[layer] = cache.layer(layer)->first_kept();
  }
  return firsts;
}

/// Reads the same, and checks that each layer holds all that its next token sees.
inline std::vector<std::uint32_t> read_first_positions(const File& file, RecordReader& records,
                                                       const SessionHeader& header, const SessionCache& empty) {
  std::vector<std::uint32_t> firsts(empty.layers());
  if (header.version == windowed_session_version) records.read(std::span(firsts));
  const auto next = static_cast<int>(std::min<std::uint32_t>(header.cached, max_context));
  for (int layer = 0; layer < empty.layers(); ++layer) {
    const int window = empty.layer(layer) != nullptr ? empty.layer(layer)->shape().window : 0;
    if (firsts[layer] % page_positions != 0 || std::cmp_greater(firsts[layer], window_start(window, next))) {
      file.reject("is damaged: the cache of layer ", layer, " cannot begin at position ", firsts[layer]);
    }
  }
  return firsts;
}

/// Checks the counts against the file's size, so that they can be trusted.
inline void check_session_size(const File& file, const SessionHeader& header, std::span<const std::uint32_t> firsts,
                               const SessionCache& empty) {
  constexpr std::uint64_t checksum = sizeof(std::uint64_t);
  std::uint64_t size = sizeof header + header.note_bytes + std::uint64_t{sizeof(Token)} * header.tokens + 3 * checksum;
  if (header.version == windowed_session_version) size += firsts.size_bytes() + checksum;
  for (int layer = 0; layer < empty.layers(); ++layer) {
    if (empty.layer(layer) == nullptr) continue;
    const std::uint64_t positions = header.cached - firsts[layer];
    const std::uint64_t position_bytes = empty.layer(layer)->pages().position_bytes();
    if (positions > file.size() / position_bytes) file.reject("is cut off: it ends at byte ", file.size());
    size += positions * position_bytes + ceil_div<std::uint64_t>(positions, session_record_positions) * checksum;
  }
  if (file.size() != size) {
    file.reject(file.size() < size ? "is cut off" : "is damaged", ": it has ", file.size(), " bytes instead of ", size);
  }
}

inline RestoredSession restore_session(const Model& model, const File& file, SessionOptions options) {
  RecordReader records(file);
  const SessionHeader header = read_session_header(file, records, model);
  const auto within_context = [](std::uint32_t count) {
    return static_cast<int>(std::min<std::uint32_t>(count, max_context));
  };
  const int cached = within_context(header.cached);
  const bool is_long = !impl_of(model).empty_cache(CacheType::f32).serves(within_context(header.tokens));
  const std::optional<int> usable = usable_positions(impl_of(model), header.fingerprint, cached, is_long);
  if (!usable) reject_other_model(file, impl_of(model));
  options.cache = stored_layout(header)->type;
  const SessionCache& empty = impl_of(model).empty_cache(options.cache);
  const std::vector<std::uint32_t> firsts = read_first_positions(file, records, header, empty);
  check_session_size(file, header, firsts, empty);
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
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.layer(layer) == nullptr) continue;
    KvPages& pages = cache.layer(layer)->pages();
    pages.start_at(static_cast<int>(firsts[layer]));
    while (const int count = std::min(session_record_positions, cached - pages.size())) {
      record.resize(pages.position_bytes() * count);
      records.read(std::span(record));
      pages.import_rows(count, record.data());
    }
  }
  cache.commit_restored(cached);
  cache.truncate(*usable);
  return restored;
}

}  // namespace detail

CHAKU_INLINE void save_session(const Session& session, const std::filesystem::path& path, std::string_view note) {
  detail::impl_of(session.model()).refuse_if_sharded("save_session");
  detail::require(note.size() <= detail::max_session_note_bytes, "a session's note has ", note.size(),
                  " bytes, over the limit of ", detail::max_session_note_bytes);
  const Shape& shape = session.model().config().shape;
  const detail::SessionCache& cache = session.state().cache;
  const std::vector<std::uint32_t> firsts = detail::first_positions(cache);
  const bool has_lost_pages = std::ranges::max(firsts) > 0;
  detail::SessionHeader header = detail::header_for(detail::layout_of(session.options().cache), has_lost_pages);
  header.fingerprint = detail::cache_fingerprint(detail::impl_of(session.model()), cache.is_long());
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
  if (has_lost_pages) write_record(std::span(firsts));
  write_record(std::span(note));
  write_record(session.tokens());
  std::vector<std::byte> record;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.layer(layer) == nullptr) continue;
    const detail::KvPages& pages = cache.layer(layer)->pages();
    for (int first = pages.first(); first < cache.size(); first += detail::session_record_positions) {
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
