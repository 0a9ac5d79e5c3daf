#include "chat/atoms.h"

#include <algorithm>
#include <cctype>

#include "chat/pattern.h"

namespace baton {
namespace {

bool is_in_word(char c) {
  return c == '_' || static_cast<unsigned char>(c) >= 0x80 ||
         std::isalnum(static_cast<unsigned char>(c)) != 0;
}

std::size_t atom_length(std::string_view text) {
  for (const auto belongs : {is_blank, is_in_word}) {
    if (belongs(text[0])) return std::ranges::find_if_not(text, belongs) - text.begin();
  }
  const std::size_t end = text[0] == '<'
                              ? text.find_first_of(std::string{'<', '>', '\n', kValueMark}, 1)
                              : text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/", 1);
  const bool is_closed =
      end > 1 && end < text.size() &&
      ((text[0] == '<' && text[end] == '>') || (text[0] == '[' && text[end] == ']'));
  return is_closed ? end + 1 : 1;
}

}  // namespace

std::vector<std::string_view> atoms_of(std::string_view text) {
  std::vector<std::string_view> atoms;
  for (; !text.empty(); text.remove_prefix(atoms.back().size()))
    atoms.push_back(text.substr(0, atom_length(text)));
  return atoms;
}

std::string text_of(Atoms atoms) {
  std::string text;
  for (const std::string_view atom : atoms) text += atom;
  return text;
}

bool is_tag(std::string_view atom) { return atom.size() > 1 && (atom[0] == '<' || atom[0] == '['); }

bool is_word(std::string_view atom) { return is_in_word(atom[0]); }

std::size_t common_start(Atoms one, Atoms other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

std::size_t common_end(Atoms one, Atoms other) {
  return std::ranges::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).in1 -
         one.rbegin();
}

Atoms trimmed(Atoms atoms) {
  if (!atoms.empty() && is_blank(atoms.front()[0])) atoms = atoms.subspan(1);
  if (!atoms.empty() && is_blank(atoms.back()[0])) atoms = atoms.first(atoms.size() - 1);
  return atoms;
}

}  // namespace baton
