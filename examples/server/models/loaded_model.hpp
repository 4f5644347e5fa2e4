#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "common/flags.hpp"
#include "server/api.hpp"

// From one model's flags to its running engine.
namespace programs {

/// What requests call it: its alias, or else a file's or a folder's name, as clients are not told where it lies.
std::string name_of(const ServedFlags& flags);

/// A model that has passed the quick checks, which go first so that no fault waits for the weights.
struct CheckedModel {
  explicit CheckedModel(const ServedFlags& flags);

  Json variables;  ///< for the chat template
  chaku::Tokenizer tokenizer;
  int shared_tokens;  ///< with the draft model
};

/// Warns if it cannot chat. `prefix` says which model is meant.
void check_chat_format(const CheckedModel& checked, const ServedFlags& flags, const std::string& prefix);

/// Reads the weights, starts an engine, and reports its size. The result owns them.
std::shared_ptr<const Service> load_service(const CheckedModel& checked, const ServedFlags& flags,
                                            std::int64_t start_time);

/// Gives the system the memory that has been freed, and that the allocator would keep.
void return_free_memory();

/// A message of the library's, without the folder of the file that it names.
std::string without_folder(std::string_view message);

}  // namespace programs
