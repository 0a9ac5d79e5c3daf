// Streams a reply from a model that is split over a worker and this process, cancels it if it
// runs long, and prints its receipt.
//
//   example_generate MODEL QUESTION

#include <baton/engine.h>
#include <baton/worker.h>

#include <format>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("give a model and a question");
  const baton::Worker worker({.listen = "127.0.0.1:0"});

  baton::EngineOptions options{.model = {.source = argv[1]}, .workers = {worker.address()}};
  options.context_tokens = 1024;
  options.observers.sink.on_receipt = [](const baton::Receipt& receipt) {
    // In one piece, since other threads log to the same stream.
    std::cerr << std::format("\nreceipt {}: {} tokens in, {} out\n", receipt.ids.request,
                             receipt.prompt_tokens.size(), receipt.generated_tokens.size());
  };
  baton::Engine engine(options);

  baton::Request request = engine.chat_request({{{.role = "user", .content = argv[2]}}});
  request.ids.request = "example";
  request.sampling.temperature = 0;
  baton::Generation generation = engine.generate(request);
  std::size_t tokens = 0;
  for (baton::Output output; !output.summary;) {
    output = generation.next();
    std::cout << output.text << std::flush;
    tokens += output.tokens.size();
    if (tokens >= 64) generation.cancel();
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
