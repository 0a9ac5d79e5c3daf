#include "kernels/kernels.h"

#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <hwy/targets.h>

#include <array>
#include <cstring>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/memory.h"
#include "kernels/attention.h"
#include "kernels/matmul.h"
#include "kernels/panels.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

/// An adopted node's `op_params`.
struct Adoption {
  /// What ggml keeps there for a custom op: the function, its task count and its user data.
  std::array<char, 24> custom;
  ggml_op op;
  bool packed;
  /// The start of the node's own parameters.
  std::array<char, 32> own;
};
static_assert(sizeof(Adoption) <= GGML_MAX_OP_PARAMS);

Adoption adoption_of(const ggml_tensor& node) {
  Adoption adoption{};
  std::memcpy(&adoption, node.op_params, sizeof adoption);
  return adoption;
}

bool is_product(const ggml_tensor& node) {
  return node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID;
}

/// True if the kernels could compute the node with its first operand in panels.
bool can_read_panels(const ggml_tensor& node) {
  if (is_product(node)) return Matmul::supports(node);
  return node.op == GGML_OP_GET_ROWS && node.type == GGML_TYPE_F32 && ggml_is_matrix(node.src[0]) &&
         ggml_is_vector(node.src[1]) && ggml_is_contiguous(node.src[1]);
}

/// No GPU can reach this memory, so a node that reads it runs on the CPU.
bool in_plain_memory(const ggml_tensor& tensor) {
  return tensor.buffer != nullptr &&
         ggml_backend_buffer_get_type(tensor.buffer) == ggml_backend_cpu_buffer_type();
}

bool is_weight(const ggml_tensor& tensor) {
  return in_plain_memory(tensor) &&
         ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

void get_packed_rows(const ggml_tensor& node, const Member& member) {
  const ggml_tensor& table = *node.src[0];
  const auto* const ids = static_cast<const std::int32_t*>(node.src[1]->data);
  const auto count = static_cast<std::size_t>(node.ne[1]);
  std::vector<std::uint8_t> row(table.nb[1]);
  for (std::size_t i = member.share_begin(count); i < member.share_end(count); ++i) {
    GGML_ASSERT(ids[i] >= 0 && ids[i] < table.ne[1]);
    unpack_row(table, static_cast<std::size_t>(ids[i]), row.data());
    ggml_get_type_traits(table.type)->to_float(row.data(), row_of<float>(node, i), table.ne[0]);
  }
}

}  // namespace

std::string target_name() {
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  const std::int64_t best = usable & -usable;
  if (best == HWY_AVX3_DL) return "AVX-512 VNNI";
  return best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best);
}

std::set<std::string> packable_weights(ggml_cgraph& graph) {
  std::set<std::string> multiplied;
  std::set<std::string> needed_as_they_are;
  for (int i = 0; i < ggml_graph_n_nodes(&graph); ++i) {
    const ggml_tensor& node = *ggml_graph_node(&graph, i);
    for (int operand = 0; operand < GGML_MAX_SRC; ++operand) {
      const ggml_tensor* const source = node.src[operand];
      if (source == nullptr || source->op != GGML_OP_NONE || !has_panel_layout(source->type))
        continue;
      if (operand != 0 || !can_read_panels(node)) {
        needed_as_they_are.insert(source->name);
      } else if (is_product(node)) {
        multiplied.insert(source->name);
      }
    }
  }
  std::erase_if(multiplied,
                [&](const std::string& name) { return needed_as_they_are.contains(name); });
  return multiplied;
}

ggml_op original_op(const ggml_tensor& node) {
  return node.op == GGML_OP_CUSTOM ? adoption_of(node).op : node.op;
}

class Kernels::Impl {
 public:
  explicit Impl(std::set<std::string> packable) : packable_(std::move(packable)) {
    // ggml does not publish a custom op's parameters, so they are copied from one that it made.
    const ggml_context_ptr scratch(
        ggml_init({.mem_size = ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
    custom_ = adoption_of(*ggml_custom_4d(scratch.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0,
                                          &Impl::compute, GGML_N_TASKS_MAX, this))
                  .custom;
  }

  void adopt(ggml_tensor& node) {
    if (node.op == GGML_OP_CUSTOM || node.src[0] == nullptr) return;
    ggml_tensor& first = *node.src[0];
    if (is_weight(first) && can_read_panels(node)) {
      use_huge_pages(first);
      const bool packed = pack_if_allowed(first);
      if (is_product(node) && packed) matmul_.reserve(node);
      if (is_product(node) || packed) rewrite(node, packed);
      return;
    }
    if (node.op == GGML_OP_FLASH_ATTN_EXT && in_plain_memory(*node.src[1]) &&
        Attention::supports(node)) {
      use_huge_pages(*node.src[1]);
      attention_.reserve(node);
      rewrite(node, false);
      return;
    }
    for (const ggml_tensor* source : node.src) {
      if (source != nullptr && ggml_is_quantized(source->type) && packed_.contains(source)) {
        fail(ErrorKind::kInternal, "{} needs {} in its original layout; run with --kernels off",
             ggml_op_name(node.op), source->name);
      }
    }
  }

 private:
  static void compute(ggml_tensor* node, int thread, int threads, void* user) {
    Impl& self = *static_cast<Impl*>(user);
    const Member member{self.team_, thread, threads};
    const Adoption adoption = adoption_of(*node);
    if (adoption.op == GGML_OP_GET_ROWS) {
      get_packed_rows(*node, member);
    } else if (adoption.op == GGML_OP_FLASH_ATTN_EXT) {
      AttentionParameters parameters{};
      std::memcpy(&parameters, adoption.own.data(), sizeof parameters);
      self.attention_.compute(*node, parameters, member);
    } else {
      self.matmul_.compute(*node, adoption.packed, member);
    }
  }

  bool pack_if_allowed(ggml_tensor& weights) {
    if (packed_.contains(&weights)) return true;
    if (weights.op != GGML_OP_NONE || !packable_.contains(weights.name)) return false;
    pack_panels(weights);
    packed_.insert(&weights);
    return true;
  }

  void use_huge_pages(const ggml_tensor& tensor) {
    if (!advised_.insert(tensor.buffer).second) return;
    prefer_huge_pages(ggml_backend_buffer_get_base(tensor.buffer),
                      ggml_backend_buffer_get_size(tensor.buffer));
  }

  void rewrite(ggml_tensor& node, bool packed) const {
    Adoption adoption{custom_, node.op, packed, {}};
    std::memcpy(adoption.own.data(), node.op_params, adoption.own.size());
    std::memcpy(node.op_params, &adoption, sizeof adoption);
    node.op = GGML_OP_CUSTOM;
  }

  Team team_;
  std::set<std::string> packable_;
  std::unordered_set<const ggml_tensor*> packed_;
  std::unordered_set<ggml_backend_buffer_t> advised_;
  std::array<char, 24> custom_{};
  Matmul matmul_;
  Attention attention_;
};

Kernels::Kernels(std::set<std::string> packable)
    : impl_(std::make_unique<Impl>(std::move(packable))) {}

Kernels::~Kernels() = default;

void Kernels::adopt(ggml_tensor& node) { impl_->adopt(node); }

}  // namespace baton::kernels
