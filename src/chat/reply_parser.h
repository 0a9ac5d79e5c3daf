#pragma once

#include "baton/chat.h"
#include "chat/reply_shape.h"

namespace baton {

/// The parser does not count on a grammar. Text that only resembles a call, or calls a tool that
/// does not exist, stays content.
ReplyParser make_reply_parser(ReplyShape shape);

}  // namespace baton
