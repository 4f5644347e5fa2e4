#pragma once

#include <string>
#include <string_view>

#include "server/http/exchange.hpp"

// What a request's headers must show before its body is read. Each check throws an `ApiError`.
namespace programs {

/// Whether a numeric address is one of this machine's alone.
bool is_loopback_address(const std::string& address);

/// A page in a browser can send a request to any address. Browsers add an Origin to those that could do anything, and
/// only the server's own passes.
void require_own_origin(const RequestHead& request);

/// A page whose name has been pointed at this machine (DNS rebinding) has the server's own origin. That cannot be done
/// with localhost, with a numeric address, or over TLS.
void refuse_rebindable_origin(const RequestHead& request);

/// Such a page's GET has no Origin, but has that name as its Host.
void require_loopback_name(const RequestHead& request);

/// What follows "Bearer" in the Authorization header, or else the x-api-key header; empty without either.
std::string api_key(const RequestHead& request);

/// The SHA-256 of a text, as 32 bytes.
std::string digest_of(std::string_view text);

/// It may be in either header.
void require_key(const RequestHead& request, const std::string& key);

/// JSON, which no HTML form can send, of a length within the limit.
void require_json_body(const RequestHead& request);

[[noreturn]] void refuse_large_body();

}  // namespace programs
