// Asks every model in a folder the same question, with one loaded at a time.
//
//   example_models FOLDER QUESTION

#include <baton/models.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("give a folder and a question");
  baton::ModelPool pool({.folder = argv[1], .finds_downloads = false, .most_loaded = 1});
  const std::vector<baton::ChatMessage> messages = {{"user", argv[2]}};
  for (const baton::ModelStatus& model : pool.list()) {
    const std::shared_ptr<baton::Engine> engine = pool.acquire(model.name);
    baton::Request request = engine->chat_request(messages);
    request.max_tokens = 64;
    std::cout << model.name << ": " << engine->generate(std::move(request)).wait().text << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
