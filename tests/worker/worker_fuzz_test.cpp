// A worker answers damaged orders and steps with a result or a failure, and serves on. It is
// seeded; BATON_FUZZ_ROUNDS makes it longer.

#include <cstring>
#include <limits>

#include "llama/runtime.h"
#include "support/raw_head.h"

namespace baton {
namespace {

constexpr auto kOddNumbers =
    std::to_array<std::int64_t>({0,
                                 1,
                                 2,
                                 3,
                                 4,
                                 7,
                                 8,
                                 9,
                                 63,
                                 64,
                                 255,
                                 256,
                                 4096,
                                 65536,
                                 1 << 24,
                                 -1,
                                 -2,
                                 0x7FFFFFFF,
                                 0x7FC00000,
                                 0x7F800000,
                                 std::numeric_limits<std::int32_t>::min(),
                                 std::numeric_limits<std::int64_t>::max(),
                                 std::numeric_limits<std::int64_t>::min()});

void damage_bytes(std::string& bytes, Dice& dice) {
  const int size = static_cast<int>(bytes.size());
  if (size < 8 || dice.one_in(8)) return bytes.resize(dice.between(0, size + 8), 'x');
  // In a GGUF header, a 32-bit parameter follows its type, which is 4.
  std::size_t at = dice.between(0, size - 4);
  const std::size_t typed = bytes.find(std::string("\4\0\0\0", 4), at % 1500);
  if (typed < bytes.size() - 8 && !dice.one_in(3)) at = typed + 4;
  const std::int64_t number = dice.pick(kOddNumbers);
  std::memcpy(&bytes[at], &number, 4);
}

/// Changes one field, at any depth.
void damage(google::protobuf::Message& message, Dice& dice) {
  using Field = google::protobuf::FieldDescriptor;
  const auto& kind = *message.GetDescriptor();
  const auto& fields = *message.GetReflection();
  const Field* const field = kind.field(dice.between(0, kind.field_count() - 1));
  const std::int64_t odd = dice.pick(kOddNumbers);
  const auto small = static_cast<std::int32_t>(odd);
  if (field->is_repeated()) {
    const int size = fields.FieldSize(message, field);
    const int at = dice.between(0, size);
    if (size > 0 && dice.one_in(5)) return fields.RemoveLast(&message, field);
    if (field->cpp_type() == Field::CPPTYPE_MESSAGE) {
      damage(at == size ? *fields.AddMessage(&message, field)
                        : *fields.MutableRepeatedMessage(&message, field, at),
             dice);
    } else if (field->cpp_type() == Field::CPPTYPE_INT32) {
      at == size ? fields.AddInt32(&message, field, small)
                 : fields.SetRepeatedInt32(&message, field, at, small);
    }
    return;
  }
  switch (field->cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      return damage(*fields.MutableMessage(&message, field), dice);
    case Field::CPPTYPE_INT32:
      return fields.SetInt32(&message, field, small);
    case Field::CPPTYPE_INT64:
      return fields.SetInt64(&message, field, odd);
    case Field::CPPTYPE_UINT64:
      return fields.SetUInt64(&message, field, odd);
    case Field::CPPTYPE_BOOL:
      return fields.SetBool(&message, field, dice.one_in(2));
    case Field::CPPTYPE_ENUM:
      return fields.SetEnumValue(&message, field, small);
    case Field::CPPTYPE_FLOAT:
      return fields.SetFloat(&message, field, std::bit_cast<float>(small));
    case Field::CPPTYPE_DOUBLE:
      return fields.SetDouble(&message, field, std::bit_cast<double>(odd));
    default:
      break;
  }
  std::string bytes = fields.GetString(message, field);
  damage_bytes(bytes, dice);
  fields.SetString(&message, field, bytes);
}

/// Operations and rows that are well formed, but follow no scheduler's rules.
void improvise(wire::Step& step, Dice& dice) {
  if (step.positions_size() > 0 && dice.one_in(2)) {
    wire::MediaSpan& media = *step.mutable_media();
    media.set_start(step.positions(0) - dice.between(0, 1));
    media.set_rows(step.positions_size() + dice.between(0, 1));
    media.set_columns(dice.between(0, 1) * dice.between(0, 3));
    media.set_is_causal(!dice.one_in(4));
  }
  for (int count = dice.between(0, 2); count > 0; --count) {
    wire::CacheOp& op = *step.add_ops();
    op.set_kind(static_cast<wire::CacheOp::Kind>(dice.between(0, 3)));
    op.set_sequence(dice.between(0, 3));
    op.set_source((op.sequence() + dice.between(1, 3)) % 4);
    op.set_length(dice.between(0, 1) * dice.between(0, 12));
  }
  for (int row = 0; row < step.sequences_size() && dice.one_in(2); ++row) {
    step.set_sequences(row, dice.between(0, 3));
    step.set_positions(row, dice.between(0, 1) * dice.between(0, 12));
  }
}

class WorkerFuzz : public testing::TestWithParam<std::string> {
 protected:
  WorkerFuzz() { exit_if_llama_divides_by_zero(); }

  /// Whether the worker computed it.
  static bool computes(RawHead& head, const wire::Step& step) {
    head.send(step);
    return head.receive().has_value();
  }

  void TearDown() override {
    RawHead head(worker);
    head.greet();
    ASSERT_TRUE(head.load(source.load, source).has_loaded());
    ASSERT_EQ(head.connect(OrderedSlice::kTicket), 0);
    EXPECT_TRUE(computes(head, source.step(0, 0, 3)));
    EXPECT_EQ(outcomes, std::set({false, true}));
  }

  const OrderedSlice source{GetParam(), 4};
  Worker worker{small_worker()};
  Dice dice{1};
  std::set<bool> outcomes;
};

TEST_P(WorkerFuzz, Slices) {
  for (int round = 0; round < fuzz_rounds(30); ++round) {
    wire::Load load = source.load;
    dice.one_in(2) ? damage(load, dice) : damage_bytes(*load.mutable_header(), dice);
    // A delay is obeyed.
    load.set_link_delay_ns(load.link_delay_ns() < 10'000'000'000 ? 0 : load.link_delay_ns());
    RawHead head(worker);
    head.greet();
    const wire::Report answer = head.load(load, source);
    ASSERT_TRUE(answer.has_loaded() || !answer.failure().message().empty()) << round;
    outcomes.insert(answer.has_loaded() && head.connect(load.ticket()) &&
                    computes(head, source.step(0, 0, 3)) && computes(head, source.step(1, 3, 1)));
  }
}

TEST_P(WorkerFuzz, Steps) {
  for (int round = 0; round < fuzz_rounds(30); ++round) {
    RawHead head(worker);
    head.greet();
    ASSERT_TRUE(head.load(source.load, source).has_loaded()) << round;
    ASSERT_EQ(head.connect(OrderedSlice::kTicket), 0);
    bool is_well = true;
    for (int number = 0, position = 0; is_well && number < 30; ++number) {
      wire::Step step = source.step(number, position, dice.between(0, 8));
      position += step.sequences_size();
      if (dice.one_in(3)) improvise(step, dice);
      if (dice.one_in(3)) damage(step, dice);
      // One that it has had is dropped in silence.
      if (step.number() >= 0 && step.number() < number) step.set_number(number);
      outcomes.insert(is_well = computes(head, step));
    }
    EXPECT_TRUE(is_well || !head.next_report().failure().message().empty()) << round;
  }
}

INSTANTIATE_TEST_SUITE_P(, WorkerFuzz, testing::Values("llama+experts", "gpt-oss", "qwen35"),
                         [](const auto& model) { return test_name(model.param); });

}  // namespace
}  // namespace baton
