#include "cc/core/aggregate/text.h"

#include <string>
#include <vector>

#include "cc/core/aggregate/stored_groups.h"
#include "tests/cc/aggregate/every_statistic.h"
#include "tests/cc/failing_allocations.h"
#include "tests/cc/testing.h"
#include "tests/cc/threads.h"

namespace tfco {
namespace {

using namespace testing;
using Strings = std::vector<std::string_view>;

const AggregatePlan kPlan = {
    {{"a", ColumnType::kString}, {"b", ColumnType::kString}},
    {0, 1},
    {{"first_row", {}}, {"count_distinct", 1}, {"list", 0, {}, {2}, 1}}};

// Of every length around the limits of a fingerprint.
const std::vector<std::string> kWords = [] {
  std::vector<std::string> words;
  for (const char filler : {'\0', 'a', '\xf3', '\xff'}) {
    for (size_t size = 0; size < 18; ++size) words.emplace_back(size, filler);
  }
  return words;
}();

// The same strings in every layout. The padding of views is not zero.
struct Layouts {
  explicit Layouts(const Strings& strings) {
    for (const std::string_view text : strings) {
      std::string view;
      ByteWriter writer(&view);
      writer.Write<int32_t>(text.size());
      if (text.size() <= 12) {
        view.append(text);
      } else {
        writer.Write<int64_t>(0);
        writer.Write<int32_t>(bytes.size());
      }
      view.resize(kViewBytes, offsets.size());
      views += view;
      bytes += text;
      offsets.push_back(3 + bytes.size());
    }
  }

  std::shared_ptr<const Text> Get(bool as_views) const {
    if (as_views) return MakeViewText(views, {bytes});
    std::shared_ptr<const Text> text;
    REQUIRE_OK(MakeOffsetText<int32_t>(offsets, bytes, &text));
    return text;
  }

  std::string views, bytes;
  std::vector<int32_t> offsets = {3};
};

BatchColumn ColumnOf(std::shared_ptr<const Text> text) {
  return {text->AsColumn(), text->size(), {}, text};
}

BatchColumn Coded(Span<const int16_t> codes, std::shared_ptr<const Text> text) {
  return ColumnOf(std::make_shared<CodedText>(
      Column{ColumnType::kInt16, codes.data()}, codes.size(),
      CodedText::Entries{text->AsColumn(), text->size(), text}));
}

std::unique_ptr<Aggregator> Empty() {
  std::unique_ptr<Aggregator> aggregator;
  REQUIRE_OK(Aggregator::Create(kPlan, &aggregator));
  return aggregator;
}

std::string AllResults(const Aggregator& aggregator) {
  std::string bytes;
  for (size_t i = 0; i < 3; ++i) bytes += ResultBytes(aggregator, i);
  return bytes;
}

TEST_CASE("Text of any layout aggregates alike on any number of threads") {
  constexpr size_t kRows = 34000;
  std::mt19937 random(1);
  Strings strings, entries(kWords.begin(), kWords.end());
  std::vector<int16_t> codes, reversed_codes;
  for (size_t row = 0; row < kRows; ++row) {
    // The first chunks hold only strings that fit in their views.
    codes.push_back(random() % (row < 3000 ? 31 : entries.size()));
    reversed_codes.push_back(entries.size() - 1 - codes.back());
    strings.push_back(entries[codes.back()]);
  }
  const Layouts rows(strings), dictionary(entries),
      reversed(Strings(entries.rbegin(), entries.rend()));
  const BatchColumn plain = {{ColumnType::kString, strings.data()}, kRows};
  const BatchColumn columns[] = {ColumnOf(rows.Get(true)),
                                 ColumnOf(rows.Get(false)),
                                 Coded(codes, dictionary.Get(true)),
                                 Coded(reversed_codes, reversed.Get(false))};
  const auto expected = Empty();
  const Batch twice[] = {{{plain, plain}}, {{plain, plain}}};
  REQUIRE_OK(expected->Add({twice, 2}));
  for (const size_t threads : {1, 3}) {
    Threads pool;
    const Workers workers = {threads, std::ref(pool)};
    const Batch batches[] = {{{columns[0], columns[2]}},
                             {{columns[1], columns[3]}}};
    for (const Batch& batch : batches)
      REQUIRE_OK(CheckBatch(kPlan, batch, workers));
    const auto aggregator = Empty();
    REQUIRE_OK(aggregator->Add({batches, 2}, workers));
    REQUIRE((AllResults(*aggregator) == AllResults(*expected)));
  }
}

TEST_CASE("Text names its first fault on any number of threads") {
  constexpr size_t kRows = 140000;
  std::string views(kRows * kViewBytes, 0);
  for (const size_t row : {70000, 139000}) views[row * kViewBytes] = 13;
  const BatchColumn column = ColumnOf(MakeViewText(views, {}));
  Threads pool;
  REQUIRE_FAILS(CheckBatch(kPlan, {{column, column}}, {2, std::ref(pool)}),
                "column 'a': view 70000 names buffer 0");
}

// Fails the test if any entry is read twice.
class ReadOnce : public Text {
 public:
  explicit ReadOnce(size_t size) : Text(size), read_(size) {}

  size_t reads() const { return std::count(read_.begin(), read_.end(), true); }

  Status Check(Selection, const bool*) const override { return {}; }
  void View(Selection selection, std::string_view* out) const override {
    for (size_t i = 0; i < selection.size; ++i) {
      REQUIRE(!read_[selection[i]]);
      read_[selection[i]] = true;
      out[i] = kWords[selection[i] % kWords.size()];
    }
  }

 private:
  mutable std::vector<bool> read_;
};

TEST_CASE("Text of a dictionary is read once, and only where it is used") {
  std::vector<int16_t> codes;
  for (int row = 0; row < 5000; ++row) codes.push_back(row % 1500 * 7);
  const auto entries = std::make_shared<ReadOnce>(30000);
  const BatchColumn column = Coded(codes, entries);
  StringIndex index;
  KeyId ids[kChunkRows];
  for (size_t row = 0; row < codes.size(); row += 1000) {
    index.Assign(column.elements, Selection::Run(row, 1000), ids);
    REQUIRE(index.key(ids[999]) == kWords[codes[row + 999] % kWords.size()]);
  }
  REQUIRE(entries->reads() == 1500);
}

TEST_CASE("Text in codes leaves no half state if memory runs out") {
  const Layouts dictionary(Strings(kWords.begin(), kWords.end()));
  const std::vector<int16_t> codes = {17, 3, 17, 40, 71};
  const BatchColumn column = Coded(codes, dictionary.Get(true));
  const Batch batch = {{column, column}};
  auto aggregator = Empty();
  const auto update = [&] { (void)aggregator->Add({&batch, 1}); };
  for (int n = 0; RunsOutOfMemory(n, update); ++n) {
    REQUIRE_FAILS(aggregator->Add({&batch, 1}), "the groups are lost");
    aggregator = Empty();
  }
  REQUIRE(aggregator->table().size() == 4);
}

}  // namespace
}  // namespace tfco
