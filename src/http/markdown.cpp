// POST /v1/markdown, with which the chat page renders replies

#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fail.h"
#include "http/apis.h"
#include "http/errors.h"
#include "http/json.h"

#ifdef BATON_HAS_CMARK
#include <cmark-gfm-extension_api.h>
#include <cmark-gfm.h>

// Its header includes another, which some packages leave out.
extern "C" void cmark_gfm_core_extensions_ensure_registered();
#endif

namespace baton::http {

#ifdef BATON_HAS_CMARK
namespace {

template <auto release, typename Object>
auto owning(Object* object) {
  return std::unique_ptr<Object, decltype(release)>(object, release);
}

/// cmark would drop HTML, which is shown as text instead. An image becomes a link to it.
void keep_html_as_text(cmark_node& document) {
  std::vector<cmark_node*> nodes;
  const auto walk = owning<cmark_iter_free>(cmark_iter_new(&document));
  for (cmark_event_type event{}; (event = cmark_iter_next(walk.get())) != CMARK_EVENT_DONE;) {
    if (event == CMARK_EVENT_ENTER) nodes.push_back(cmark_iter_get_node(walk.get()));
  }
  for (cmark_node* const node : nodes) {
    const cmark_node_type type = cmark_node_get_type(node);
    cmark_node* plain = nullptr;
    if (type == CMARK_NODE_HTML_BLOCK || type == CMARK_NODE_HTML_INLINE) {
      plain =
          cmark_node_new(type == CMARK_NODE_HTML_BLOCK ? CMARK_NODE_CODE_BLOCK : CMARK_NODE_TEXT);
      cmark_node_set_literal(plain, cmark_node_get_literal(node));
    } else if (type == CMARK_NODE_IMAGE) {
      plain = cmark_node_new(CMARK_NODE_LINK);
      cmark_node_set_url(plain, cmark_node_get_url(node));
      while (cmark_node* const child = cmark_node_first_child(node)) {
        if (cmark_node_append_child(plain, child) == 0) break;
      }
    }
    if (plain != nullptr) cmark_node_free(cmark_node_replace(node, plain) != 0 ? node : plain);
  }
}

std::string html_of(std::string_view markdown) {
  [[maybe_unused]] static const bool is_registered =
      (cmark_gfm_core_extensions_ensure_registered(), true);
  // Without CMARK_OPT_UNSAFE, links to scripts and files lose their targets.
  constexpr int kOptions = CMARK_OPT_HARDBREAKS | CMARK_OPT_STRIKETHROUGH_DOUBLE_TILDE;
  // The parser keeps its extensions' marks in a global table while it runs.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const auto parser = owning<cmark_parser_free>(cmark_parser_new(kOptions));
  for (const char* name : {"table", "strikethrough", "autolink", "tasklist"})
    cmark_parser_attach_syntax_extension(parser.get(), cmark_find_syntax_extension(name));
  cmark_parser_feed(parser.get(), markdown.data(), markdown.size());
  const auto document = owning<cmark_node_free>(cmark_parser_finish(parser.get()));
  keep_html_as_text(*document);
  return owning<std::free>(cmark_render_html(document.get(), kOptions,
                                             cmark_parser_get_syntax_extensions(parser.get())))
      .get();
}

}  // namespace

Reply render_markdown(const Site& /*site*/, const Incoming& incoming) {
  constexpr std::size_t kMostBytes = 256 << 10;
  const Json json = parse_body(incoming.body);
  const Field text = Field(json)["text"];
  if (text.text().size() > kMostBytes)
    text.reject(fmt::format("may have at most {} bytes", kMostBytes));
  return {200, serialize({{"html", html_of(text.text())}})};
}
#else
Reply render_markdown(const Site& /*site*/, const Incoming& incoming) {
  return error_reply(incoming.path, 501, "this server was built without cmark-gfm");
}
#endif

}  // namespace baton::http
