// POST /v1/embeddings

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/base64.h"
#include "base/fail.h"
#include "engine/served_model.h"
#include "http/apis.h"
#include "http/request_fields.h"

namespace baton::http {
namespace {

EmbeddingInput read_input(const Field& input) {
  if (input.json().is_array()) return input.tokens();
  return input.text();
}

std::vector<EmbeddingInput> read_inputs(const Field& given) {
  const Json& json = given.json();
  if (!json.is_array() || (!json.empty() && json.front().is_number())) return {read_input(given)};
  std::vector<EmbeddingInput> inputs;
  for (const Field& input : given.elements()) inputs.push_back(read_input(input));
  return inputs;
}

void normalize(std::vector<float>& vector) {
  double squares = 0;
  for (const float value : vector) squares += static_cast<double>(value) * value;
  const auto scale = static_cast<float>(squares > 0 ? 1 / std::sqrt(squares) : 0);
  for (float& value : vector) value *= scale;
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

Reply create_embeddings(const Service& service, const Incoming& incoming) {
  const ModelInfo& model = service.engine.model();
  require_kind(model, ModelKind::kEmbedding);
  const Json json = parse_body(incoming.body);
  const Field body(json);
  const std::string format = body["encoding_format"].text_or("float");
  if (format != "float" && format != "base64")
    body["encoding_format"].reject("must be float or base64");
  const int dimensions = body["dimensions"].integer(model.embedding_size);
  check_range("dimensions", dimensions, 1, model.embedding_size);
  // llama-server's: -1 leaves the vectors as they are.
  const int norm = body["embd_normalize"].integer(2);
  if (norm != 2 && norm != -1) body["embd_normalize"].reject("must be 2 or -1");

  Embeddings embeddings =
      service.engine.embed(read_inputs(body["input"]), batch_options(service, incoming));
  std::vector<std::string> entries;
  for (std::vector<float>& vector : embeddings.vectors) {
    vector.resize(dimensions);
    if (norm == 2) normalize(vector);
    entries.push_back(fmt::format(R"({{"object":"embedding","index":{},"embedding":{}}})",
                                  entries.size(), spell_vector(vector, format == "base64")));
  }
  const Json usage = {{"prompt_tokens", embeddings.tokens}, {"total_tokens", embeddings.tokens}};
  return {200,
          fmt::format(R"({{"object":"list","model":{},"usage":{},"data":[{}]}})",
                      serialize(service.model_name()), serialize(usage), fmt::join(entries, ","))};
}

}  // namespace baton::http
