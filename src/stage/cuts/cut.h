#pragma once

#include <optional>
#include <string>
#include <vector>

namespace baton {

/// What crosses from the layers before `layer` to the rest: every tensor that depends on the tokens
/// and is still needed. Before layer 0 these are the rows that the head looks up.
///
/// Sizes are in words of four bytes, which a step carries as floats whatever they are.
struct Cut {
  /// A tensor of the shape [inner, rows, outer]. Each row of a step has `inner * outer` words of
  /// it.
  struct Part {
    int inner = 0;
    int outer = 1;
    /// Before layer 0, the table that it is looked up in.
    std::string table;

    int width() const { return inner * outer; }
    bool operator==(const Part&) const = default;
  };

  int layer = 0;
  std::vector<Part> parts;
  /// Some part names cells of the KV cache, or its shape follows them. The step then holds each
  /// micro-batch's tensors as they are, instead of row by row, and makes sense only to a stage that
  /// has computed exactly the same rows, on the same build of llama.cpp.
  bool in_lockstep = false;

  /// The words in a row. In lockstep it is only typical.
  int width() const {
    int words = 0;
    for (const Part& part : parts) words += part.width();
    return words;
  }

  bool operator==(const Cut&) const = default;
};

/// How a stage is joined to its neighbours. The default is that of a whole model.
struct CutPoints {
  /// Absent: it reads tokens.
  std::optional<Cut> entry;
  /// Absent: it gives logits.
  std::optional<Cut> exit;
};

}  // namespace baton
