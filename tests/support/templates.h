#pragma once

#include <map>
#include <string>

#include "chat/chat_template.h"

namespace baton {

/// Templates by name: small ones with each syntax of arguments, those of the end-to-end tests, and
/// the public ones if they are there.
const std::map<std::string, ChatTemplate>& sample_templates();

/// Every format that those have, and the fixed ones.
std::vector<CallFormat> sample_formats();

}  // namespace baton
