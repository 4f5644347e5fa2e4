#include "server/responses/store.hpp"

#include <algorithm>
#include <utility>

namespace programs::responses {
namespace {

std::size_t bytes_of(const Stored& response) {
  constexpr std::size_t bookkeeping = 1024;
  return response.object.size() + response.messages.size() + bookkeeping;
}

}  // namespace

void Store::add(Stored response) {
  response.object.shrink_to_fit();
  response.messages.shrink_to_fit();
  Responses one{std::make_shared<const Stored>(std::move(response))};
  const Stored& added = *one.front();
  const std::lock_guard lock(mutex_);
  Holdings& holdings = of_client_[added.client];
  by_id_.emplace(added.id, one.begin());
  holdings.responses.splice(holdings.responses.end(), one);
  holdings.bytes += bytes_of(added);
  bytes_ += bytes_of(added);
  while (bytes_ > most_bytes_) {
    const auto largest = std::ranges::max_element(of_client_, {}, [](const auto& own) { return own.second.bytes; });
    remove(largest->second.responses.begin());
  }
}

std::shared_ptr<const Stored> Store::find(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return nullptr;
  Responses& own = of_client_.at((*found->second)->client).responses;
  own.splice(own.end(), own, found->second);
  return *found->second;
}

void Store::erase(const std::string& id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_id_.find(id); found != by_id_.end()) remove(found->second);
}

void Store::remove(Responses::iterator response) {
  const std::shared_ptr<const Stored> removed = std::move(*response);
  Holdings& holdings = of_client_.at(removed->client);
  holdings.bytes -= bytes_of(*removed);
  bytes_ -= bytes_of(*removed);
  holdings.responses.erase(response);
  by_id_.erase(removed->id);
  if (holdings.responses.empty()) of_client_.erase(removed->client);
}

}  // namespace programs::responses
