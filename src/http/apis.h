#pragma once

#include "http/routes.h"

namespace baton::http {

// The routes that have a file of their own. Each API has a folder.

// status.cpp and metrics.cpp
Reply health(const Site& site, const Incoming& incoming);
Reply describe_cluster(const Site& site, const Incoming& incoming);
Reply recent_requests(const Site& site, const Incoming& incoming);
Reply metrics(const Site& site, const Incoming& incoming);

// machines.cpp
Reply list_machines(const ServerOptions& options, const Incoming& incoming);
Reply invite_machine(const ServerOptions& options, const Incoming& incoming);
Reply remove_machine(const ServerOptions& options, const Incoming& incoming);

// model_list.cpp and markdown.cpp
Reply list_models(const Site& site, const Incoming& incoming);
Reply one_model(const Site& site, const Incoming& incoming);
Reply load_or_unload(const Site& site, const Incoming& incoming);
Reply render_markdown(const Site& site, const Incoming& incoming);

// ollama/
Reply ollama_embed(const Service& service, const Incoming& incoming);
Reply ollama_generation(const Site& site, const Incoming& incoming);
Reply ollama_tags(const Site& site, const Incoming& incoming);
Reply ollama_running(const Site& site, const Incoming& incoming);
Reply ollama_show(const Site& site, const Incoming& incoming);
Reply ollama_pull(const Site& site, const Incoming& incoming);
Reply ollama_delete(const Site& site, const Incoming& incoming);
Reply ollama_version(const Site& site, const Incoming& incoming);

// openai/
Reply chat_completion(const Service& service, const Incoming& incoming);
Reply count_chat_tokens(const Service& service, const Incoming& incoming);
Reply apply_template(const Service& service, const Incoming& incoming);
Reply text_completion(const Service& service, const Incoming& incoming);
Reply create_embeddings(const Service& service, const Incoming& incoming);

// responses/
Reply create_response(const Service& service, const Incoming& incoming);
Reply count_response_tokens(const Service& service, const Incoming& incoming);
Reply find_response(const Site& site, const Incoming& incoming);
Reply delete_response(const Site& site, const Incoming& incoming);

// anthropic/
Reply create_message(const Service& service, const Incoming& incoming);
Reply count_message_tokens(const Service& service, const Incoming& incoming);

// llama/
Reply native_completion(const Service& service, const Incoming& incoming);
Reply native_infill(const Service& service, const Incoming& incoming);
Reply native_properties(const Service& service, const Incoming& incoming);
Reply list_slots(const Service& service, const Incoming& incoming);
Reply list_adapters(const Service& service, const Incoming& incoming);
Reply set_adapters(const Service& service, const Incoming& incoming);
Reply rerank(const Service& service, const Incoming& incoming);

}  // namespace baton::http
