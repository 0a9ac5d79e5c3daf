#include "http/dashboard.h"

#include <array>

namespace baton::http {

std::span<const DashboardFile> dashboard_files() {
  // src/CMakeLists.txt turns each into a string literal.
  static constexpr auto kFiles = std::to_array<DashboardFile>({
      {
          "/",
          "text/html; charset=utf-8",
#include "web/index.html.inc"
      },
      {
          "/dashboard\\.js",
          "text/javascript; charset=utf-8",
#include "web/dashboard.js.inc"
      },
      {
          "/dashboard\\.css",
          "text/css; charset=utf-8",
#include "web/dashboard.css.inc"
      },
      {
          "/chat",
          "text/html; charset=utf-8",
#include "web/chat.html.inc"
      },
      {
          "/page\\.js",
          "text/javascript; charset=utf-8",
#include "web/page.js.inc"
      },
      {
          "/machines\\.js",
          "text/javascript; charset=utf-8",
#include "web/machines.js.inc"
      },
      {
          "/chat\\.js",
          "text/javascript; charset=utf-8",
#include "web/chat.js.inc"
      },
      {
          "/conversations\\.js",
          "text/javascript; charset=utf-8",
#include "web/conversations.js.inc"
      },
  });
  return kFiles;
}

}  // namespace baton::http
