#pragma once

#include <string_view>

#include "grammar/automaton.h"

namespace baton::schema {

/// The usual texts of a string format, all of them valid. Null for an unknown format. Thread-safe.
const Automaton* format_automaton(std::string_view name);

/// The lengths of what `bounded_uri` matches. pydantic's URLs have at most 2,083 characters, and to
/// count those in an automaton would take too many states.
inline constexpr Count kBoundedUriLength{3, 2083};

/// An expression for a URI, without quotes.
std::string bounded_uri(GrammarRules& rules);

}  // namespace baton::schema
