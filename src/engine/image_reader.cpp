#include "engine/image_reader.h"

#include "base/fail.h"

namespace baton {

ImageReader::ImageReader(const ServedModel& model) {
  const EngineOptions& options = model.options;
  if (options.images.projector.empty()) {
    refusal_ = "this server reads only text; for images, start it with the model's --mmproj";
  } else {
    if (options.on_progress) options.on_progress({"Loading the projector"});
    projector_ = std::make_unique<Projector>(model.file, options.images, options.compute);
  }
}

ChatImages ImageReader::read(const Chat& chat, int context_tokens) const {
  constexpr std::size_t kMostImages = 256;
  if (!chat.images.empty() && !projector_) throw Error(ErrorKind::kInvalidArgument, refusal_);
  check_range("the number of images", chat.images.size(), 0, kMostImages);
  ChatImages images;
  std::size_t tokens = 0;
  for (const auto& [marker, file] : chat.images) {
    ImageReading reading = projector_->read(file);
    tokens += reading.tokens.size();
    if (std::cmp_greater(tokens, context_tokens)) reject_long_prompt(tokens, context_tokens);
    images.tokens[marker] = std::move(reading.tokens);
    std::ranges::move(reading.tiles, std::back_inserter(images.tiles));
  }
  return images;
}

}  // namespace baton
