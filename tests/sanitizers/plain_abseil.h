#pragma once

// Included before every source of a sanitized build. Abseil's and protobuf's headers change their
// layouts when they see a sanitizer, and would then disagree with the packaged libraries.
#include <absl/base/config.h>
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
