#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "http/json.h"
#include "http/reply_writer.h"

namespace baton::http {

/// What the replies of the chat and the text API share: the envelope, the usage and the end.
class CompletionWriter : public ReplyWriter {
 public:
  void keep_alive() override;
  Json close() override;

 protected:
  struct Names {
    const char* id_prefix;
    const char* whole;
    const char* chunk;
  };

  CompletionWriter(const Field& body, std::string model, Names names, int prompts, int samples);

  /// The members of a choice besides its index and finish reason: of all of it, and of a chunk
  /// that adds nothing.
  virtual Json whole_choice(int choice) = 0;
  virtual Json empty_chunk(bool is_last) const = 0;

  int choices() const { return static_cast<int>(reasons_.size()); }
  int samples() const { return samples_; }
  void send_chunk(int choice, const Json& members);
  /// `stop_reason` is the finish reason unless the choice ran out of tokens.
  void finish(int choice, const Summary& summary, const char* stop_reason = "stop");

 private:
  Json envelope(Json choices) const;

  std::string id_;
  std::int64_t created_;
  std::string model_;
  const char* object_;
  bool include_usage_;
  int samples_;
  /// Null until the choice has ended.
  std::vector<const char*> reasons_;
  /// The counts of all choices, with each prompt counted once.
  Summary total_;
  Json timings_;
};

}  // namespace baton::http
