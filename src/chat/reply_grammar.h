#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/reply_shape.h"

namespace baton {

struct ReplyGrammar {
  /// GBNF. Empty if any reply will do.
  std::string text;
  std::vector<std::string> unenforced;
};

/// The grammar of a reply whose content, if it has any, satisfies `schema`. Reasoning is free, and
/// so is other content up to the marker of a call. After its calls a reply ends.
///
/// Throws `kInvalidArgument` for a bad `schema`. A tool's schema that cannot be used only goes
/// unenforced, since one odd tool among a hundred must not stop an agent.
ReplyGrammar make_reply_grammar(const ReplyShape& shape, const std::optional<OutputSchema>& schema);

}  // namespace baton
