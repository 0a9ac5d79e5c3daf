#pragma once

#include <string_view>

#include "grammar/automaton.h"

namespace baton::schema {

/// Which way to err, where dialects of regular expressions differ.
enum class Match { kSurely, kMaybe };

/// The texts in which the pattern is found. Throws `Infeasible` for back-references, word
/// boundaries, flags, Unicode properties, and lookarounds other than lookaheads after a first `^`.
Automaton compile_regex(std::string_view pattern, Match match, Effort& effort);

}  // namespace baton::schema
