#pragma once

#include <ostream>

#include "cli/settings.h"

namespace baton::cli {

class Findings;

/// `baton doctor`. True if all is well.
bool examine(const DoctorSettings& settings, std::ostream& out);

// Its parts.
/// Runs generated models on each device against the CPU, and times it.
void examine_devices(const EngineOptions& options, Findings& findings);
/// To the workers that are listed or have joined, between them, and to a head that was joined.
void examine_links(const EngineOptions& options, Findings& findings);

}  // namespace baton::cli
