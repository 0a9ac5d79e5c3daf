// libllama's built-in templates are C++ code. All that they do is put fixed texts between the
// messages, so those texts are read from samples.

#include "chat/builtin_templates.h"

#include <fmt/format.h>
#include <llama.h>

#include <algorithm>
#include <vector>

#include "base/json.h"

namespace baton {
namespace {

bool is_builtin(const std::string& name) {
  std::vector<const char*> names(llama_chat_builtin_templates(nullptr, 0));
  llama_chat_builtin_templates(names.data(), names.size());
  return std::ranges::count(names, name) > 0;
}

/// Adds the texts before, between and after messages of these roles, under keys such as
/// "user assistant", unless the template leaves one of the messages out.
void add_joints(const std::string& name, const std::vector<const char*>& roles, bool opens_reply,
                Json& joints) {
  constexpr std::string_view kContent = "@content";
  std::vector<llama_chat_message> messages;
  messages.reserve(roles.size());
  for (const char* role : roles) messages.push_back({role, "@content"});
  std::string text(4096, '\0');
  const int length = llama_chat_apply_template(name.c_str(), messages.data(), messages.size(),
                                               opens_reply, text.data(), std::ssize(text));
  text.resize(std::clamp<int>(length, 0, std::ssize(text)));
  Json found = Json::object();
  std::string last = "start";
  for (const char* role : roles) {
    const std::size_t at = text.find(kContent);
    if (at == std::string::npos) return;
    found[fmt::format("{} {}", std::exchange(last, role), role)] = text.substr(0, at);
    text.erase(0, at + kContent.size());
  }
  found[last + (opens_reply ? " reply" : " end")] = text;
  joints.update(found);
}

}  // namespace

std::string_view chatml_template() {
  return "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
         "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
}

std::optional<std::string> builtin_template(const std::string& name) {
  if (name == "chatml") return std::string(chatml_template());
  if (!is_builtin(name)) return std::nullopt;
  Json joints = Json::object();
  for (const bool opens_reply : {false, true}) {
    add_joints(name, {"system", "user"}, opens_reply, joints);
    add_joints(name, {"user", "assistant"}, opens_reply, joints);
    add_joints(name, {"user", "assistant", "user"}, opens_reply, joints);
  }
  return "{% set joints = " + serialize(joints) +
         " %}{% macro joint(key) %}"
         "{{ joints[key] if key in joints else raise_exception('The roles must alternate.') }}"
         "{% endmacro %}{% for message in messages %}"
         "{{ joint(('start' if loop.first else loop.previtem.role) ~ ' ' ~ message.role) }}"
         "{{ message.content }}{% endfor %}"
         "{{ joint(messages[-1].role ~ (' reply' if add_generation_prompt else ' end')) }}";
}

}  // namespace baton
