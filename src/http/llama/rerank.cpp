// POST /v1/rerank and /v2/rerank, as Jina and Cohere have them; or, with `texts`, as Hugging Face's
// TEI does

#include <algorithm>
#include <numeric>

#include "engine/served_model.h"
#include "http/apis.h"
#include "http/request_fields.h"

namespace baton::http {

Reply rerank(const Service& service, const Incoming& incoming) {
  require_kind(service.engine.model(), ModelKind::kReranking);
  const Json json = parse_request(service, incoming);
  const Field body(json);
  const bool is_tei = body["texts"].present();
  std::vector<std::string> documents;
  for (const Field& document : body[is_tei ? "texts" : "documents"].elements())
    documents.push_back((document.json().is_object() ? document["text"] : document).text());
  const int most = body["top_n"].integer(static_cast<int>(documents.size()));
  if (most < 0) body["top_n"].reject("must not be negative");
  const bool echoes = body[is_tei ? "return_text" : "return_documents"].flag(false);

  BatchOptions options = batch_options(body, service, incoming);
  // Cohere's second version always truncates.
  if (incoming.path.starts_with("/v2/") && options.truncation == Truncation::kRefuse)
    options.truncation = Truncation::kKeepStart;
  const Relevances found = service.engine.rerank(body["query"].text(), documents, options);
  std::vector<std::size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return found.scores[i]; });
  order.resize(std::min<std::size_t>(order.size(), most));
  Json results = Json::array();
  for (const std::size_t i : order) {
    Json result = {{"index", i}, {is_tei ? "score" : "relevance_score", found.scores[i]}};
    if (echoes) (is_tei ? result : result["document"])["text"] = documents[i];
    results.push_back(std::move(result));
  }
  if (is_tei) return {200, serialize(results)};
  return {200,
          serialize({{"id", incoming.ids.request},
                     {"model", service.model_name()},
                     {"object", "list"},
                     {"usage", {{"prompt_tokens", found.tokens}, {"total_tokens", found.tokens}}},
                     {"meta", {{"tokens", {{"input_tokens", found.tokens}}}}},
                     {"results", std::move(results)}})};
}

}  // namespace baton::http
