// Streams a reply from a model that is split over a worker and this process, cancels it if it
// runs long, and prints its receipt.
//
//   example_generate MODEL QUESTION

#include <baton/engine.h>
#include <baton/worker.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("give a model and a question");
  const baton::Worker worker({.listen = "127.0.0.1:0"});

  baton::EngineOptions options{.model = {.source = argv[1]}, .workers = {worker.address()}};
  options.context_tokens = 1024;
  options.observers.sink.on_receipt = [](const baton::Receipt& receipt) {
    std::cerr << "\nreceipt " << receipt.ids.request << ": " << receipt.prompt_tokens.size()
              << " tokens in, " << receipt.generated_tokens.size() << " out\n";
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
