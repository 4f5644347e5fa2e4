#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace programs::responses {

/// A finished response. Its JSON is kept as text, which takes a fraction of a tree's memory.
struct Stored {
  std::string id;
  std::string key;       ///< a digest of the API key that it was made with
  std::string client;    ///< as `Post::client`
  std::string object;    ///< as it was sent
  std::string messages;  ///< the whole conversation, without its instructions and with the reply
};

/// The responses that can be retrieved or continued, in memory. When they pass their limit, the client that holds most
/// loses the one that it used least recently, so no client can push out a smaller one's. Any thread may use it.
class Store {
 public:
  explicit Store(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  void add(Stored response);
  /// Null if there is none. The caller checks whose it is.
  std::shared_ptr<const Stored> find(const std::string& id);
  void erase(const std::string& id);

 private:
  using Responses = std::list<std::shared_ptr<const Stored>>;
  struct Holdings {
    Responses responses;  ///< the least recently used first
    std::size_t bytes = 0;
  };

  void remove(Responses::iterator response);

  const std::size_t most_bytes_;
  std::mutex mutex_;  // guards the rest
  std::map<std::string, Holdings> of_client_;
  std::map<std::string, Responses::iterator> by_id_;
  std::size_t bytes_ = 0;
};

}  // namespace programs::responses
