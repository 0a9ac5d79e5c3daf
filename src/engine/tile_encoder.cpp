#include "engine/tile_encoder.h"

namespace baton {

void TileEncoder::start_next() {
  const std::optional<MediaId> wanted = is_busy_ ? std::nullopt : jobs_.scheduler().wanted_media();
  if (!wanted) return;
  is_busy_ = true;
  Job& job = jobs_.at(wanted->request);
  const auto encode = [this, id = *wanted, projector = job.projector(),
                       tile = job.tiles()[wanted->index].tile] {
    try {
      reply_({id, projector->encode(*tile)});
    } catch (const std::exception& error) {
      reply_({id, {}, Error(ErrorKind::kInternal, error.what())});
    }
  };
  thread_.post(encode, true);
}

void TileEncoder::take(EncodedTile encoded) {
  is_busy_ = false;
  Job* const job = jobs_.find(encoded.id.request);
  if (job == nullptr) return;
  if (encoded.error) return jobs_.end(encoded.id.request, encoded.error);
  job->tiles()[encoded.id.index].embeddings = std::move(encoded.embeddings);
  jobs_.scheduler().media_is_ready(encoded.id);
}

}  // namespace baton
