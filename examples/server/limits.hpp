#pragma once

#include <chrono>
#include <cstddef>

// What a request may hold. docs/serve.md lists these.
namespace programs::limits {

inline constexpr std::size_t open_connections = 1000;  // within the usual limit of 1,024 open files
inline constexpr int spare_places = 32;                // beyond --max-connections, for clients that have none

inline constexpr std::size_t header_bytes = 64 << 10;
inline constexpr std::size_t body_bytes = 8 << 20;
inline constexpr std::size_t json_depth = 64;
inline constexpr std::size_t json_values = 1 << 19;
inline constexpr std::size_t json_keys = 1024;  // of one object, in which a key is searched for one by one

inline constexpr int choices = 64;  // `n`, times the number of prompts
inline constexpr int top_logprobs = 20;
inline constexpr std::size_t stop_strings = 16;
inline constexpr std::size_t stop_bytes = 256;
inline constexpr std::size_t embedding_inputs = 2048;
inline constexpr std::size_t namespace_bytes = 256;  // of a name that each of its tools repeats

inline constexpr std::size_t stored_response_bytes = 64 << 20;  // of all clients together

inline constexpr std::chrono::seconds keep_alive{2};      // a stream's silence, after which it gets a sign of life
inline constexpr std::chrono::seconds silence{10};        // while a request is sent
inline constexpr std::chrono::seconds whole_request{60};  // to send it
inline constexpr std::chrono::seconds unread_answer{60};  // while the client's buffers are full

}  // namespace programs::limits
