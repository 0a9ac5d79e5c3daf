// Serves the HTTP API with hooks of its own, until its standard input ends.
//
//   example_serve MODEL

#include <baton/server.h>

#include <iostream>
#include <limits>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("give a model");
  baton::Server server({.port = 0});

  baton::EngineOptions options{.model = {.source = argv[1]}, .context_tokens = 1024};
  options.on_progress = [&](const baton::Progress& progress) { server.report(progress); };
  baton::Hooks& hooks = options.observers.hooks;
  hooks.before_chat = [](baton::Chat& chat) -> std::optional<std::string> {
    if (!chat.tools.empty()) return "this server calls no tools";
    chat.messages.insert(chat.messages.begin(), {"system", "Answer in one sentence."});
    return std::nullopt;
  };
  hooks.before_token = [](const baton::Moment& moment) {
    return moment.repetition > 0.9 ? baton::Steering{.inject = "...", .stop = true}
                                   : baton::Steering{};
  };
  server.serve(std::make_shared<baton::Engine>(options));

  std::cout << server.url() << '\n' << std::flush;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  return server.drain(std::chrono::seconds(30)) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
