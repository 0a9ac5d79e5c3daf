#include "stage/step_check.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.h"

namespace baton {
namespace {

void expect_of_step(bool holds, const char* problem) {
  if (!holds) fail(ErrorKind::kInvalidArgument, "a step {}", problem);
}

void check_media(const MediaSpan& media, const Step& step, const StepRules& rules) {
  const std::span<const Row> rows = step.rows;
  expect_of_step(rules.takes_media, "has an image, which this stage cannot take");
  expect_of_step(media.start >= 0 && media.rows > 0 && media.rows <= rules.positions - media.start,
                 "has an image beyond the model's length");
  expect_of_step(
      media.columns == 0 || (rules.has_axes && media.columns > 0 && media.columns <= media.rows),
      "has an image in a grid that does not suit the model");
  expect_of_step(
      !rows.empty() && (media.is_causal || step.is_blank || std::ssize(rows) == media.rows),
      "lacks rows of its image");
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const int place = raw(rows[i].position);
    expect_of_step(rows[i].sequence == rows[0].sequence && place >= media.start &&
                       place < media.end() && std::cmp_equal(place - raw(rows[0].position), i),
                   "has rows that are not a run of its image's");
  }
}

void check_storing(const Step& step, const StepRules& rules) {
  bool uses_store = step.is_blank || !step.loads.empty();
  for (const CacheOp& op : step.ops) {
    uses_store |= op.kind == CacheOp::Kind::kSave || op.kind == CacheOp::Kind::kKeep;
    expect_of_step(op.begin >= 0 && op.begin <= op.length, "saves a negative length");
  }
  expect_of_step(!uses_store || rules.stores, "uses a KV store, which this stage has not");
  for (const KvLoad& load : step.loads) {
    expect_of_step(raw(load.sequence) >= 0 && raw(load.sequence) < rules.limits.sequences,
                   "names an unknown sequence");
    expect_of_step(
        0 <= load.begin && load.begin <= load.end && 0 <= load.from && load.from <= load.to,
        "loads a negative length");
  }
  for (const Row& row : step.is_blank ? std::span(step.rows) : std::span<const Row>())
    expect_of_step(row.sequence == step.rows[0].sequence && !row.sampled, "mixes blank rows");
}

}  // namespace

void check_step(const Step& step, const StepRules& rules) {
  const auto known = [&](SequenceId id) {
    return raw(id) >= 0 && raw(id) < rules.limits.sequences;
  };
  for (const CacheOp& op : step.ops) {
    expect_of_step(known(op.sequence) && known(op.source), "names an unknown sequence");
    expect_of_step(op.length >= 0, "forks a negative length");
    expect_of_step(!op.copies() || op.sequence != op.source, "copies a sequence onto itself");
  }
  expect_of_step(
      std::cmp_less_equal(std::max(step.rows.size(), step.source.size()), rules.limits.step_rows),
      "has too many rows");
  for (const Row& row : step.rows) {
    expect_of_step(known(row.sequence), "names an unknown sequence");
    expect_of_step(raw(row.position) >= 0 && raw(row.position) < rules.positions,
                   "has a position beyond the model's length");
  }
  expect_of_step(step.adapter_scales.empty() || step.adapter_scales.size() == rules.adapters,
                 "does not have one scale for each adapter");
  if (step.media) check_media(*step.media, step, rules);
  check_storing(step, rules);
  std::optional<std::size_t> width = step.media ? rules.media_width : rules.text_width;
  if (step.is_blank && (step.media || !rules.reads_tokens)) width = 0;
  expect_of_step(width ? step.values.size() == step.rows.size() * *width
                       : !rules.reads_tokens || step.tokens.size() == step.rows.size(),
                 "does not have one input for each row");
}

}  // namespace baton
