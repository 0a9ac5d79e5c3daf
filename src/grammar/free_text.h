#pragma once

#include <map>
#include <optional>
#include <string>

#include "grammar/rules.h"

namespace baton {

/// For each marker, the GBNF that follows it. With none, the marker may not be written.
using Exits = std::map<std::string, std::optional<std::string>>;

/// A rule for any text up to the first of the markers, that marker and what follows it. If it
/// `may_end`, text with no marker matches too. It reads each text in only one way.
std::string add_free_text(GrammarRules& rules, const Exits& exits, bool may_end);

}  // namespace baton
