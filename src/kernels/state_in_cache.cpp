#include "kernels/state_in_cache.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "kernels/recurrent.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

using Nodes = std::span<ggml_tensor* const>;

/// For the memory of each tensor, the places in the graph of the nodes that read or write it.
using Users = std::unordered_map<const ggml_tensor*, std::vector<std::size_t>>;

Users find_users(Nodes nodes) {
  Users users;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!is_computed(*nodes[i]) || is_view(*nodes[i])) continue;
    users[owner_of(nodes[i])].push_back(i);
    for (ggml_tensor* source : nodes[i]->src) {
      if (source == nullptr) continue;
      std::vector<std::size_t>& own = users[owner_of(source)];
      if (own.empty() || own.back() != i) own.push_back(i);
    }
  }
  return users;
}

/// The one node that takes the new states from the result of `rule`, if it copies them whole.
ggml_tensor* find_store(Nodes nodes, const Users& users, const ggml_tensor& rule) {
  const float* const states = own_places(rule, 0).after;
  const std::size_t bytes = ggml_nbytes(rule.src[5]);
  std::vector<ggml_tensor*> readers;
  for (const std::size_t place : users.at(&rule)) {
    for (ggml_tensor* source : nodes[place]->src) {
      if (source != nullptr && owner_of(source) == &rule && overlaps(*source, states, bytes))
        readers.push_back(nodes[place]);
    }
  }
  if (readers.size() != 1) return nullptr;
  ggml_tensor* const store = readers.front();
  const bool is_whole = store->op == GGML_OP_CPY && store->type == GGML_TYPE_F32 &&
                        store->src[0]->data == states && ggml_is_contiguous(store->src[0]) &&
                        ggml_is_contiguous(store) && ggml_nbytes(store) == bytes;
  return is_whole ? store : nullptr;
}

/// True if nothing else in the graph could tell that the gathered states are not there, or that
/// the new ones reach the cache early.
bool can_work_in_place(Nodes nodes, const Users& users, ggml_tensor& gather,
                       const ggml_tensor& rule, ggml_tensor& store) {
  if (gather.op != GGML_OP_GET_ROWS || gather.src[0]->type != GGML_TYPE_F32 ||
      !ggml_is_vector(gather.src[1]) || !ggml_is_contiguous(gather.src[1]) ||
      !std::cmp_equal(gather.ne[0], state_floats(rule)) || gather.ne[1] != rule.src[2]->ne[3] ||
      !is_computed(gather) || users.at(&gather).size() != 2 ||
      owner_of(gather.src[0]) != owner_of(&store) || !runs_on_cpu(gather) || !runs_on_cpu(store))
    return false;
  const std::size_t gathered = users.at(&gather).front();
  const std::size_t applied = users.at(&gather).back();
  for (const std::size_t place : users.at(owner_of(&store))) {
    if (nodes[place] == &store) break;
    if (place > applied || (place > gathered && overlaps(*nodes[place], store))) return false;
  }
  return true;
}

}  // namespace

NodeKernels state_in_cache_kernels(Nodes nodes) {
  NodeKernels kernels;
  Users users;
  for (ggml_tensor* rule : nodes) {
    if (!is_computed(*rule) || !supports_delta_rule(*rule) || !runs_on_cpu(*rule)) continue;
    if (users.empty()) users = find_users(nodes);
    ggml_tensor* const gather = owner_of(rule->src[5]);
    ggml_tensor* const store = find_store(nodes, users, *rule);
    if (store == nullptr || !can_work_in_place(nodes, users, *gather, *rule, *store)) continue;

    // A state that must move to another row of the cache is still gathered, since its old row may
    // be another sequence's new one.
    const auto places = std::make_shared<std::vector<StatePlaces>>(gather->ne[1]);
    kernels.emplace_back(gather, [places, store](const ggml_tensor& node, const Member& member) {
      const auto floats = static_cast<std::size_t>(node.ne[0]);
      const std::size_t begin = member.share_begin(floats);
      for (std::size_t i = 0; i < places->size(); ++i) {
        const auto* const from =
            row_of<const float>(*node.src[0], row_of<const std::int32_t>(*node.src[1], 0)[i]);
        float* const after = row_of<float>(*store, 0) + (i * floats);
        float* const before = from == after ? after : row_of<float>(node, i);
        if (before != from)
          std::copy(from + begin, from + member.share_end(floats), before + begin);
        if (member.leads()) (*places)[i] = {before, after};
      }
    });
    kernels.emplace_back(rule, [places](const ggml_tensor& node, const Member& member) {
      apply_delta_rule(node, [&](std::size_t sequence) { return (*places)[sequence]; }, member);
    });
    kernels.emplace_back(store, do_nothing);
  }
  return kernels;
}

}  // namespace baton::kernels
