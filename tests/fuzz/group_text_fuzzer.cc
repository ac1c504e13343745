// The same bytes as views, as offsets, and as codes into either, then an update
// and every result. The first byte says how many of the others are the buffer,
// and the second which rows are missing.

#include <vector>

#include "tests/fuzz/groups.h"

namespace tfco {
namespace {

const AggregatePlan kPlan = {{{"text", ColumnType::kString}},
                             {0},
                             {{"count_distinct", 0}, {"list", 0, {}, {2}, 0}}};

void Aggregate(const Text& text, uint8_t nulls) {
  const auto missing = std::make_unique<bool[]>(text.size());
  for (size_t i = 0; i < text.size(); ++i) missing[i] = nulls >> i % 8 & 1;
  Batch batch = {{{text.AsColumn(), text.size()}}};
  batch.columns[0].elements.missing = missing.get();
  if (!CheckBatch(kPlan, batch).ok()) return;
  auto aggregator = testing::EmptyAggregator(kPlan);
  if (!aggregator->Add({&batch, 1}).ok()) std::abort();
  testing::Exercise(std::move(aggregator));
}

void Fuzz(std::string_view input) {
  if (input.size() < 2) return;
  const size_t size = std::min<size_t>(uint8_t(input[0]), input.size() - 2);
  // Apart, so that a sanitizer sees a read past any of them.
  const std::vector<char> buffer(input.begin() + 2, input.begin() + 2 + size);
  const std::vector<char> rest(input.begin() + 2 + size, input.end());
  const std::string_view bytes(buffer.data(), size);
  std::vector<int32_t> offsets(rest.size() / 4);
  for (size_t i = 0; i < offsets.size(); ++i) {
    offsets[i] = Load<int32_t>(&rest[4 * i]);
  }
  std::shared_ptr<const Text> texts[] = {
      MakeViewText({rest.data(), rest.size()}, {bytes}), nullptr};
  (void)MakeOffsetText<int32_t>(offsets, bytes, &texts[1]);
  for (const auto& text : texts) {
    if (!text) continue;
    Aggregate(*text, input[1]);
    Aggregate(CodedText({ColumnType::kInt8, buffer.data()}, size,
                        {text->AsColumn(), text->size()}),
              input[1]);
  }
}

}  // namespace
}  // namespace tfco

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tfco::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
