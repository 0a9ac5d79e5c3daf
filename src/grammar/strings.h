#pragma once

#include <string>

#include "grammar/automaton.h"

/// Expressions for JSON strings, quotes included, and for Python's too if it `has_python`. Lengths
/// and automata are about the characters that a string stands for, however they are escaped.
namespace baton::schema {

std::string string_of_length(GrammarRules& rules, Count length, bool has_python = false);

/// `automaton` must not be empty. Throws `Infeasible` if the grammar has no room for it.
std::string string_in(GrammarRules& rules, const Automaton& automaton, bool has_python = false);

std::string in_quotes(const std::string& expression);

}  // namespace baton::schema
