#pragma once

#include <memory>
#include <vector>

#include "http/reply_writer.h"
#include "http/routes.h"

namespace baton::http {

/// Generates `samples` choices for each turn, numbered in that order, and has `writer` write them.
/// A request that is refused gets its status before any event is sent, and one whose client hangs
/// up is cancelled.
Reply generate(std::vector<ChatTurn> turns, int samples, std::shared_ptr<ReplyWriter> writer,
               const Service& service, const Incoming& incoming);

}  // namespace baton::http
