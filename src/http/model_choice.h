#pragma once

#include "http/json.h"
#include "http/routes.h"

namespace baton::http {

using ModelHandler = Reply (*)(const Service&, const Incoming&);

/// The name in the body or the query. Empty if neither has one.
std::string named_model(const Field& body, const Incoming& incoming);

/// Has `handle` answer with the model that the request names, which stays loaded until the reply
/// has been sent. A stream whose model takes long to load begins without it, with keep-alives.
Reply answer_with_model(const Site& site, const Incoming& incoming, ModelHandler handle);

}  // namespace baton::http
