#pragma once

#include <memory>
#include <string>
#include <vector>

#include "baton/options.h"
#include "model/model_file.h"
#include "schedule/step.h"

namespace baton {

class Projector;

struct ImageTile {
  const Projector* projector = nullptr;
  /// The image's file, which is far smaller than its pixels, and the tile's number in it.
  std::shared_ptr<const std::string> file;
  int number = 0;
  /// One for each row. They are negative, and follow from the file's digest.
  std::vector<Token> tokens;
  /// The span's start is left at 0.
  MediaSpan span;
};

/// What an image is in a prompt.
struct ImageReading {
  /// The tiles' tokens, and those that the model wants around them.
  std::vector<Token> tokens;
  std::vector<std::shared_ptr<const ImageTile>> tiles;
};

/// Turns images into a model's embeddings, with libmtmd.
class Projector {
 public:
  /// `options.projector` is a file. Throws `kBadModel` if it does not suit the model.
  Projector(const ModelFile& model, const ImageOptions& options, const ComputeOptions& compute);
  ~Projector();

  /// Decodes and divides an image, but computes nothing. Throws `kInvalidArgument` for one that is
  /// broken or huge. For any thread.
  ImageReading read(std::string file) const;
  /// The tile's rows. For one thread at a time.
  std::vector<float> encode(const ImageTile& tile);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
