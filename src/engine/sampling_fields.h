#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "baton/generation.h"

namespace baton {

class ModelFile;

/// A numeric setting of the samplers, and all the names that it has.
struct SamplingField {
  /// In a request.
  std::string_view name;
  std::string_view flags;
  /// After "general.sampling." in a model's file.
  std::string_view key;
  std::variant<float SamplingOptions::*, int SamplingOptions::*> member;
  double low;
  double high;
  std::string_view help;

  bool is_whole() const { return member.index() == 1; }
  double get(const SamplingOptions& options) const;
  /// Clamps the value to the range, as llama-server does.
  void set(SamplingOptions& options, double value) const;
};

std::span<const SamplingField> sampling_fields();

/// `SamplingOptions::samplers` for a list in any of llama.cpp's spellings. As there, a name that is
/// not known is left out; those are added to `unknown`.
std::vector<std::string> samplers_named(std::span<const std::string> names,
                                        std::vector<std::string>& unknown);
/// The same for a letter for each, such as "kpmt".
std::vector<std::string> samplers_lettered(std::string_view letters,
                                           std::vector<std::string>& unknown);

/// Throws `kInvalidArgument`, naming the setting, for one that is out of range.
void check_sampling(const SamplingOptions& options);

/// The defaults, with what the model's file recommends.
SamplingOptions recommended_sampling(const ModelFile& model);

/// `weaker`, with the settings in which `stronger` differs from the defaults.
SamplingOptions overlaid(const SamplingOptions& weaker, SamplingOptions stronger);

}  // namespace baton
