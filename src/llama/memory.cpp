#include "llama/memory.h"

#include <span>
#include <string_view>
#include <typeinfo>
#include <utility>

#include "base/fail.h"
#include "llama/context.h"
#include "llama/nodes.h"

// Only the methods that Baton calls. Nothing here depends on these classes' layouts.
struct llama_kv_cache_iswa {
  llama_memory_i* get_base() const;
  llama_memory_i* get_swa() const;
};

struct llama_memory_hybrid {
  llama_memory_i* get_mem_attn() const;
  llama_memory_i* get_mem_recr() const;
};

/// Where libllama saves a state to. The methods must be in its order.
class llama_io_write_i {
 public:
  virtual ~llama_io_write_i() = default;
  virtual void write(const void* bytes, std::size_t count) = 0;
  virtual void write_tensor(ggml_tensor* tensor, std::size_t offset, std::size_t count) = 0;
  virtual std::size_t n_bytes() = 0;
};

namespace baton {
namespace {

class ExtentFinder final : public llama_io_write_i {
 public:
  explicit ExtentFinder(const ExtentVisitor& visit) : visit_(visit) {}

  void write(const void* /*bytes*/, std::size_t /*count*/) override {}
  void write_tensor(ggml_tensor* tensor, std::size_t offset, std::size_t count) override {
    visit_(*owner_of(tensor), tensor->view_offs + offset, count);
  }
  std::size_t n_bytes() override { return 0; }

 private:
  const ExtentVisitor& visit_;
};

/// The class has no header, so this reads the entry before its virtual functions, as `typeid` does.
std::string_view mangled_class(llama_memory_t memory) {
  return (*reinterpret_cast<const std::type_info* const* const*>(memory))[-1]->name();
}

}  // namespace

void visit_extents(llama_context& context, int sequence, bool only_partial,
                   const ExtentVisitor& visit) {
  ExtentFinder finder(visit);
  context.state_seq_write_data(finder, sequence,
                               only_partial ? LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY : 0);
}

MemoryParts memory_parts(llama_context& context) {
  llama_memory_i* const memory = llama_get_memory(&context);
  if (memory == nullptr) return {};
  const std::string_view name = mangled_class(memory);
  if (name == "19llama_kv_cache_iswa") {
    const auto& cache = *reinterpret_cast<const llama_kv_cache_iswa*>(memory);
    return {.rows = cache.get_base(), .window = cache.get_swa()};
  }
  if (name == "19llama_memory_hybrid") {
    const auto& hybrid = *reinterpret_cast<const llama_memory_hybrid*>(memory);
    return {.rows = hybrid.get_mem_attn(), .states = hybrid.get_mem_recr()};
  }
  return {};
}

void allow_sequences(llama_context& context, int count) {
  // The settings have no header either. They start with a few such numbers, and libllama itself
  // tells which one it is.
  constexpr std::size_t kLeadingNumbers = 8;
  auto* const first =
      reinterpret_cast<std::uint32_t*>(const_cast<llama_cparams*>(&context.get_cparams()));
  for (std::uint32_t& number : std::span(first, kLeadingNumbers)) {
    const std::uint32_t before = std::exchange(number, count + 1);
    const bool is_it = std::cmp_equal(llama_n_seq_max(&context), count + 1);
    number = is_it ? count : before;
    if (is_it) return;
  }
  fail(ErrorKind::kInternal, "this llama.cpp keeps a context's settings in an unknown way");
}

}  // namespace baton
