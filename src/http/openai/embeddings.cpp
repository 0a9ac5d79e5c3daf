// POST /v1/embeddings, and llama-server's /embedding

#include "http/openai/embeddings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/base64.h"
#include "base/fail.h"
#include "base/text.h"
#include "engine/served_model.h"
#include "http/apis.h"
#include "http/request_fields.h"

namespace baton::http {
namespace {

/// BERT's inputs start with a token of their own, so ids without it are another tokenizer's.
EmbeddingInput read_input(const Field& input, const Engine& engine) {
  if (!input.json().is_array()) return input.text();
  std::vector<Token> tokens = input.tokens();
  const std::vector<Token> frame = engine.tokenize("");
  if (contains(engine.model().architecture, "bert") && !tokens.empty() && !frame.empty() &&
      tokens.front() != frame.front()) {
    input.reject(fmt::format(
        "has token ids that are not this model's, since they do not start with {}; send text, as "
        "LangChain's OpenAIEmbeddings does with check_embedding_ctx_length=False",
        frame.front()));
  }
  return tokens;
}

std::vector<EmbeddingInput> read_inputs(const Field& given, const Engine& engine) {
  const Json& json = given.json();
  if (!json.is_array() || (!json.empty() && json.front().is_number()))
    return {read_input(given, engine)};
  std::vector<EmbeddingInput> inputs;
  for (const Field& input : given.elements()) inputs.push_back(read_input(input, engine));
  return inputs;
}

/// As llama-server does: by the p-norm, to the range of 16-bit integers for 0, and not for less.
void normalize(std::vector<float>& vector, int p) {
  if (p < 0) return;
  double largest = 0;
  for (const float value : vector) largest = std::max<double>(largest, std::abs(value));
  if (largest == 0) return;
  double sum = 0;
  for (const float value : vector) sum += std::pow(std::abs(value) / largest, p);
  const double norm = largest * (p == 0 ? 1.0 / 32760 : std::pow(sum, 1.0 / p));
  for (float& value : vector) value = static_cast<float>(value / norm);
}

/// Written directly: as JSON values the floats would become doubles, with twice the digits.
std::string spell_vector(const std::vector<float>& vector, bool as_base64) {
  static_assert(std::endian::native == std::endian::little);
  if (!as_base64) return fmt::format("[{}]", fmt::join(vector, ","));
  const std::span bytes(reinterpret_cast<const char*>(vector.data()),
                        vector.size() * sizeof(float));
  return fmt::format("\"{}\"", encode_base64(bytes));
}

}  // namespace

SpelledEmbeddings spell_embeddings(const Field& body, const Field& input, bool as_base64,
                                   const Service& service, const Incoming& incoming) {
  const ModelInfo& model = service.engine.model();
  require_kind(model, ModelKind::kEmbedding);
  const int dimensions = body["dimensions"].integer(model.embedding_size);
  check_range("dimensions", dimensions, 1, model.embedding_size);
  const int norm = body["embd_normalize"].integer(2);
  Embeddings embeddings = service.engine.embed(read_inputs(input, service.engine),
                                               batch_options(body, service, incoming));
  SpelledEmbeddings spelled{.tokens = embeddings.tokens};
  for (std::vector<float>& vector : embeddings.vectors) {
    vector.resize(dimensions);
    normalize(vector, norm);
    spelled.vectors.push_back(spell_vector(vector, as_base64));
  }
  return spelled;
}

Reply create_embeddings(const Service& service, const Incoming& incoming) {
  const Json json = parse_request(service, incoming);
  const Field body(json);
  const std::string format = body["encoding_format"].text_or("float");
  if (format != "float" && format != "base64")
    body["encoding_format"].reject("must be float or base64");
  const bool has_content = body["content"].present() && !body["input"].present();
  const bool is_native =
      incoming.path == "/embedding" || (has_content && incoming.path == "/embeddings");
  const SpelledEmbeddings embeddings =
      spell_embeddings(body, body[has_content ? "content" : "input"],
                       format == "base64" && !is_native, service, incoming);
  std::vector<std::string> entries;
  entries.reserve(embeddings.vectors.size());
  for (const std::string& vector : embeddings.vectors) {
    entries.push_back(
        is_native ? fmt::format(R"({{"index":{},"embedding":[{}]}})", entries.size(), vector)
                  : fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})",
                                entries.size(), vector));
  }
  if (is_native) return {200, fmt::format("[{}]", fmt::join(entries, ","))};
  const Json usage = {{"prompt_tokens", embeddings.tokens}, {"total_tokens", embeddings.tokens}};
  return {200,
          fmt::format(R"({{"object":"list","model":{},"usage":{},"data":[{}]}})",
                      serialize(service.model_name()), serialize(usage), fmt::join(entries, ","))};
}

}  // namespace baton::http
