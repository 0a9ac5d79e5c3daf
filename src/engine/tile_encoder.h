#pragma once

#include "engine/job_table.h"

namespace baton {

struct EncodedTile {
  MediaId id;
  std::vector<float> embeddings;
  std::optional<Error> error;
};

/// Has the tiles of images encoded shortly before the scheduler needs them. One at a time, so that
/// steps get their turn between two. For the generation loop's thread.
class TileEncoder {
 public:
  /// `reply` is called on the compute thread, and must lead to `take`.
  TileEncoder(JobTable& jobs, ComputeThread& thread, std::function<void(EncodedTile)> reply)
      : jobs_(jobs), thread_(thread), reply_(std::move(reply)) {}

  void start_next();
  void take(EncodedTile encoded);

 private:
  JobTable& jobs_;
  ComputeThread& thread_;
  const std::function<void(EncodedTile)> reply_;
  bool is_busy_ = false;
};

}  // namespace baton
