#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/images.h"
#include "engine/served_model.h"
#include "stage/projector.h"

namespace baton {

struct ChatImages {
  ImageTokens tokens;
  std::vector<std::shared_ptr<const ImageTile>> tiles;
};

/// Takes a chat's images in, or says why this server cannot.
class ImageReader {
 public:
  explicit ImageReader(const ServedModel& model);

  /// Null if images are refused.
  Projector* projector() const { return projector_.get(); }
  /// Throws `kInvalidArgument` or `kContextLength`. For any thread.
  ChatImages read(const Chat& chat, int context_tokens) const;

 private:
  std::unique_ptr<Projector> projector_;
  std::string refusal_;
};

}  // namespace baton
