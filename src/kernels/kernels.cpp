#include "kernels/kernels.h"

#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <hwy/targets.h>

#include <array>
#include <cstring>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/memory.h"
#include "kernels/arm.h"
#include "kernels/attention.h"
#include "kernels/copies.h"
#include "kernels/expert_sum.h"
#include "kernels/head_start.h"
#include "kernels/matmul.h"
#include "kernels/panels.h"
#include "kernels/recurrent.h"
#include "kernels/row_ops.h"
#include "kernels/state_in_cache.h"
#include "kernels/tensors.h"
#include "llama/internals.h"

namespace baton::kernels {
namespace {

/// An adopted node's `op_params`.
struct Adoption {
  /// What ggml keeps there for a custom op: the function, its task count and its user data.
  std::array<char, 24> custom;
  const Kernel* kernel;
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
  if (arm_products() != ArmProducts::kPlain)
    return arm_products() == ArmProducts::kDot ? "NEON dot-product" : "NEON i8mm";
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  const std::int64_t best = usable & -usable;
  if (best == HWY_NEON_WITHOUT_AES) return "NEON";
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

class Kernels::Impl {
 public:
  explicit Impl(std::set<std::string> packable) : packable_(std::move(packable)) {
    // ggml does not publish a custom op's parameters, so they are copied from one that it made.
    const ggml_context_ptr scratch(
        ggml_init({.mem_size = ggml_tensor_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
    custom_ = adoption_of(*ggml_custom_4d(scratch.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0,
                                          &Impl::compute, GGML_N_TASKS_MAX, &team_))
                  .custom;
  }

  void adopt(ggml_tensor& node) {
    if (ggml_cgraph* const graph = graph_of(node);
        graph != nullptr && &node == nodes_of(*graph).front()) {
      attention_.start_graph();
      for (auto& [part, kernel] : state_in_cache_kernels(nodes_of(*graph)))
        rewrite(*part, std::move(kernel));
      // Found first, since the last of its nodes may be a group's sum, which is adopted next.
      NodeKernels expert_sums = expert_sum_kernels(nodes_of(*graph));
      if (hooks_.needed) give_head_starts(nodes_of(*graph));
      for (auto& [part, kernel] : expert_sums) rewrite(*part, std::move(kernel));
    }
    if (node.op == GGML_OP_CUSTOM || node.src[0] == nullptr || !is_computed(node)) return;
    if (Kernel kernel = kernel_for(node)) return rewrite(node, std::move(kernel));
    for (const ggml_tensor* source : node.src) {
      if (source != nullptr && ggml_is_quantized(source->type) && packed_.contains(source)) {
        fail(ErrorKind::kInternal, "{} needs {} in its original layout; run with --kernels off",
             ggml_op_name(node.op), source->name);
      }
    }
  }

  void use_hooks(SumHooks hooks) { hooks_ = std::move(hooks); }

  Matmul& matmul() { return matmul_; }
  CellOrder& cell_order() { return attention_.cell_order(); }

 private:
  static void compute(ggml_tensor* node, int thread, int threads, void* team) {
    (*adoption_of(*node).kernel)(*node, {*static_cast<Team*>(team), thread, threads});
  }

  /// Empty if the node stays with ggml.
  Kernel kernel_for(ggml_tensor& node) {
    ggml_tensor& first = *node.src[0];
    if (is_weight(first) && can_read_panels(node)) {
      use_huge_pages(first);
      const bool packed = pack_if_allowed(first);
      if (is_product(node)) return product_kernel(node, packed);
      return packed ? get_packed_rows : Kernel();
    }
    if (is_view(node) || !runs_on_cpu(node)) return {};
    if (is_product(node)) return Matmul::supports(node) ? product_kernel(node, false) : Kernel();
    if (node.op == GGML_OP_FLASH_ATTN_EXT) return attention_kernel(node);
    if (Kernel copy = copy_kernel(node)) {
      if (node.op != GGML_OP_SET_ROWS) return copy;
      return [this, copy = std::move(copy)](const ggml_tensor& write, const Member& member) {
        if (member.leads()) cell_order().record(write);
        copy(write, member);
      };
    }
    if (Kernel recurrent = recurrent_kernel(node)) return recurrent;
    return row_kernel(node);
  }

  Kernel product_kernel(const ggml_tensor& node, bool packed) {
    if (packed) matmul_.reserve(node);
    if ((node.flags & hooks_.flag) != 0 && Matmul::can_go_in_parts(node)) {
      return [this, packed](const ggml_tensor& product, const Member& member) {
        matmul_.compute_in_parts(product, packed, member,
                                 [&](std::size_t rows) { hooks_.made(product, rows); });
      };
    }
    return [this, packed](const ggml_tensor& product, const Member& member) {
      matmul_.compute(product, packed, member);
    };
  }

  void give_head_starts(std::span<ggml_tensor* const> nodes) {
    const auto is_sum = [&](const ggml_tensor* node) { return (node->flags & hooks_.flag) != 0; };
    for (auto at = std::ranges::find_if(nodes, is_sum); at != nodes.end();) {
      ggml_tensor& sum = **at;
      const std::span later(at + 1, std::find_if(at + 1, nodes.end(), is_sum));
      at += 1 + std::ssize(later);
      if (sum.op == GGML_OP_CUSTOM || (sum.flags & hooks_.read_flag) != 0) continue;
      if (auto start = HeadStart::find(sum, later)) give(*std::move(start), sum);
    }
  }

  void give(HeadStart start, ggml_tensor& sum) {
    // A product that has the flag sends its rows as they are made.
    if (Kernel own = kernel_for(sum)) rewrite(sum, std::move(own));
    sum.flags &= ~hooks_.flag;
    aside_.resize(std::max(aside_.size(), start.floats));
    for (HeadStart::Node& node : start.path) node.kernel = kernel_for(*node.tensor);
    for (HeadStart::Node& product : start.products) {
      product.kernel = kernel_for(*product.tensor);
      rewrite(*product.tensor, product.aside ? copy_from_aside(*product.aside) : do_nothing);
    }
    rewrite(*start.path.front().tensor, [=, this, &sum](const ggml_tensor&, const Member& member) {
      start.compute(aside_, [&](std::size_t rows) { hooks_.needed(sum, rows); }, member);
    });
  }

  Kernel copy_from_aside(std::size_t place) {
    return [this, place](const ggml_tensor& node, const Member& member) {
      const auto count = static_cast<std::size_t>(ggml_nelements(&node));
      const std::size_t begin = member.share_begin(count);
      std::copy_n(aside_.data() + place + begin, member.share_end(count) - begin,
                  row_of<float>(node, 0) + begin);
    };
  }

  Kernel attention_kernel(const ggml_tensor& node) {
    if (!Attention::supports(node)) return {};
    if (in_plain_memory(*node.src[1])) use_huge_pages(*node.src[1]);
    attention_.reserve(node);
    const AttentionParameters parameters{parameter<float>(node, 0), parameter<float>(node, 1),
                                         parameter<float>(node, 2)};
    return [this, parameters](const ggml_tensor& attention, const Member& member) {
      attention_.compute(attention, parameters, member);
    };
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

  void rewrite(ggml_tensor& node, Kernel kernel) {
    const Adoption adoption{custom_, &(kernels_[&node] = std::move(kernel))};
    std::memcpy(node.op_params, &adoption, sizeof adoption);
    node.op = GGML_OP_CUSTOM;
  }

  Team team_;
  std::set<std::string> packable_;
  std::unordered_set<const ggml_tensor*> packed_;
  std::unordered_set<ggml_backend_buffer_t> advised_;
  std::array<char, 24> custom_{};
  /// libllama builds each graph in the same memory, so these replace one another.
  std::unordered_map<const ggml_tensor*, Kernel> kernels_;
  SumHooks hooks_;
  /// For one `HeadStart` at a time.
  std::vector<float> aside_;
  Matmul matmul_;
  Attention attention_;
};

Kernels::Kernels(std::set<std::string> packable)
    : impl_(std::make_unique<Impl>(std::move(packable))) {}

Kernels::~Kernels() = default;

void Kernels::adopt(ggml_tensor& node) { impl_->adopt(node); }

void Kernels::use_hooks(SumHooks hooks) { impl_->use_hooks(std::move(hooks)); }

void Kernels::offload_experts(std::unique_ptr<GpuExperts> gpu) {
  impl_->matmul().use(std::move(gpu));
}

CellOrder& Kernels::cell_order() { return impl_->cell_order(); }

}  // namespace baton::kernels
