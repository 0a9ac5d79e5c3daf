#pragma once

#include <llama.h>

#include <cstddef>

class llama_io_write_i;
struct llama_cparams;

/// Only the methods that this folder calls. Nothing here depends on the class's layout.
struct llama_context {
  const llama_cparams& get_cparams() const;
  void sched_reserve();
  bool memory_update(bool optimize);
  std::size_t state_seq_write_data(llama_io_write_i& io, llama_seq_id sequence,
                                   llama_state_seq_flags flags);
};
