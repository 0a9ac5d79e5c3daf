#pragma once

#include <string>
#include <vector>

#include "http/json.h"
#include "http/routes.h"

namespace baton::http {

/// A request's sampling, over the server's defaults and then the model's. Adds what it leaves out
/// to `warnings`.
SamplingOptions read_sampling(const Field& body, const Service& service,
                              std::vector<std::string>& warnings);

/// The same settings under llama-server's names.
Json describe_sampling(const SamplingOptions& sampling);

/// llama-server's list of `{"id", "scale"}`, in which an adapter that is left out has the scale 0.
std::vector<float> read_adapter_scales(const Field& list, const Engine& engine);

}  // namespace baton::http
