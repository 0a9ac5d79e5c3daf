#pragma once

#include <llama.h>

#include <string_view>

namespace baton {

/// Throws `kInvalidArgument`, naming the line or the rule, unless libllama can safely be given this
/// GBNF. Its own parser prints a bad grammar to standard error, recurses without limit, and never
/// returns from some left recursions and repetitions.
void check_grammar(std::string_view text, const llama_vocab& vocabulary);

}  // namespace baton
