#pragma once

#include <zlib.h>

#include <array>
#include <functional>
#include <new>
#include <string>
#include <string_view>

#include "server/api_error.hpp"

namespace programs {

/// Undoes a body's Content-Encoding, a piece at a time, so that the caller can stop at its limit.
class Inflater {
 public:
  explicit Inflater(const std::string& encoding) : is_compressed_(encoding == "gzip" || encoding == "deflate") {
    if (!is_compressed_ && !encoding.empty() && encoding != "identity") {
      throw ApiError(415, "the Content-Encoding must be gzip, deflate or identity");
    }
    constexpr int either_header = 32;
    if (is_compressed_ && inflateInit2(&stream_, MAX_WBITS + either_header) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() {
    if (is_compressed_) inflateEnd(&stream_);
  }

  /// Throws an `ApiError` if the bytes are not of that encoding.
  void decode(std::string_view bytes, const std::function<void(std::string_view)>& keep) {
    if (bytes.empty()) return;
    if (!is_compressed_) return keep(bytes);
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream_.avail_in = bytes.size();
    std::array<char, 16384> out{};
    do {
      if (has_ended_) inflateReset(&stream_);  // a gzip file may have several members
      stream_.next_out = reinterpret_cast<Bytef*>(out.data());
      stream_.avail_out = out.size();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      has_ended_ = status == Z_STREAM_END;
      if (!has_ended_ && status != Z_OK && status != Z_BUF_ERROR) throw ApiError(400, "the body is badly encoded");
      keep({out.data(), out.size() - stream_.avail_out});
    } while (stream_.avail_in > 0 || (stream_.avail_out == 0 && !has_ended_));
  }

  bool is_whole() const { return !is_compressed_ || has_ended_; }

 private:
  const bool is_compressed_;
  bool has_ended_ = false;
  z_stream stream_{};
};

}  // namespace programs
