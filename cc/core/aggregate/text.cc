#include "cc/core/aggregate/text.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

namespace tfco {
namespace {

// A Text from a layout, which is cheap to copy and has
//
//   Locate(index, &text)   false, and leaves `text`, if the string is unsound
//   Fault(index)           what is wrong with such a string
//   WindowOf(index)        a StringWindow, which is safe for any string
template <typename Layout>
class TextIn : public Text {
 public:
  TextIn(Layout layout, size_t size) : Text(size), layout_(layout) {}

  Status Check(Selection selection, const bool* missing) const final {
    std::string_view text;
    bool all_sound = true;
    ForEachSelected(selection, [&](size_t, size_t index) {
      all_sound &= layout_.Locate(index, &text);
    });
    for (size_t i = 0; !all_sound && i < selection.size; ++i) {
      const size_t index = selection[i];
      if (missing && missing[index]) continue;
      if (!layout_.Locate(index, &text)) return layout_.Fault(index);
    }
    return {};
  }

  void View(Selection selection, std::string_view* out) const final {
    ForEachSelected(selection, [&](size_t i, size_t index) {
      if (!layout_.Locate(index, &out[i])) out[i] = "";
    });
  }

  bool TryFingerprints(Selection selection, Fingerprint* out) const final {
    // No store can change a copy.
    return TryFingerprintsOf(
        [layout = layout_](size_t index) { return layout.WindowOf(index); },
        selection, out);
  }

 private:
  const Layout layout_;
};

template <typename Offset>
struct Offsets {
  int64_t At(size_t index) const {
    return Load<Offset>(reinterpret_cast<const char*>(offsets.data() + index));
  }

  bool Locate(size_t index, std::string_view* text) const {
    const uint64_t start = At(index) - first, end = At(index + 1) - first;
    if ((start > end) | (end > bytes.size())) return false;
    *text = {bytes.data() + start, end - start};
    return true;
  }

  StringWindow WindowOf(size_t index) const {
    const uint64_t start = At(index) - first, end = At(index + 1) - first;
    if (start >= window_starts) return kNoWindow;
    return {bytes.data() + start, end - start};
  }

  Status Fault(size_t index) const { return Fault(index, index + 1); }
  Status Fault(size_t low, size_t high) const {
    return Status::Invalid("the ", offsets.size(),
                           " offsets must ascend and span ", bytes.size(),
                           " bytes, but offset ", low, " is ", At(low),
                           " and offset ", high, " is ", At(high));
  }

  Span<const Offset> offsets;
  std::string_view bytes;
  uint64_t first = At(0);
  // How many places have a whole window before the end of the bytes.
  size_t window_starts =
      bytes.size() - std::min(bytes.size(), Fingerprint::kMaxWhole - 1);
};

struct Views {
  static constexpr size_t kMaxInline = 12;

  // The places of a view's fields.
  enum Field { kLength = 0, kInline = 4, kBuffer = 8, kOffset = 12 };

  const char* At(size_t index) const { return views + index * kViewBytes; }
  int32_t Read(size_t index, Field field) const {
    return Load<int32_t>(At(index) + field);
  }

  bool Locate(size_t index, std::string_view* text) const {
    const int64_t length = Read(index, kLength);
    if (static_cast<size_t>(length) <= kMaxInline) {
      *text = {At(index) + kInline, static_cast<size_t>(length)};
      return true;
    }
    const size_t buffer = Read(index, kBuffer);
    const int64_t offset = Read(index, kOffset);
    if (length < 0 || offset < 0 || buffer >= buffers.size() ||
        static_cast<size_t>(offset + length) > buffers[buffer].size()) {
      return false;
    }
    *text = {buffers[buffer].data() + offset, static_cast<size_t>(length)};
    return true;
  }

  StringWindow WindowOf(size_t index) const {
    static_assert(kMaxInline == Fingerprint::kMaxWhole);
    using View = std::array<char, kViewBytes>;
    PrefetchNextChunk(reinterpret_cast<const View*>(At(index)));
    return {At(index) + kInline, static_cast<uint32_t>(Read(index, kLength))};
  }

  Status Fault(size_t index) const {
    const int32_t length = Read(index, kLength), buffer = Read(index, kBuffer);
    if (length < 0) {
      return Status::Invalid("view ", index, " has the length ", length);
    }
    if (static_cast<size_t>(buffer) >= buffers.size()) {
      return Status::Invalid("view ", index, " names buffer ", buffer,
                             ", but there are ", buffers.size());
    }
    return Status::Invalid("view ", index, " has ", length, " bytes at offset ",
                           Read(index, kOffset), " of buffer ", buffer,
                           ", which has ", buffers[buffer].size());
  }

  const char* views;
  Span<const std::string_view> buffers;
};

// Owns the list of buffers, whose elements stay in place as it moves.
class ViewText : public TextIn<Views> {
 public:
  ViewText(std::string_view views, std::vector<std::string_view> buffers)
      : TextIn({views.data(), buffers}, views.size() / kViewBytes),
        buffers_(std::move(buffers)) {}

 private:
  const std::vector<std::string_view> buffers_;
};

uint64_t NextSerialNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

// Gives up on a dictionary that has more entries than there are codes.
bool AreSound(const CodedText::Entries& entries, size_t codes) {
  const Text* const text = entries.column.text;
  if (text == nullptr) return true;
  if (entries.size > codes) return false;
  for (size_t i = 0; i < entries.size; i += kChunkRows) {
    const size_t count = std::min(kChunkRows, entries.size - i);
    if (!text->Check(Selection::Run(i, count), nullptr).ok()) return false;
  }
  return true;
}

}  // namespace

Column Text::AsColumn() const {
  const auto view = [](const void* text, Selection selection,
                       std::string_view* out) {
    static_cast<const Text*>(text)->View(selection, out);
  };
  const auto fingerprint = [](const void* text, Selection selection,
                              Fingerprint* out) {
    return static_cast<const Text*>(text)->TryFingerprints(selection, out);
  };
  return {ColumnType::kString, this, nullptr, view, fingerprint, this};
}

template <typename Offset>
Status MakeOffsetText(Span<const Offset> offsets, std::string_view bytes,
                      std::shared_ptr<const Text>* text) {
  if (offsets.empty()) {
    return Status::Invalid("the 0 offsets must ascend and span ", bytes.size(),
                           " bytes, but there must be at least one");
  }
  const Offsets<Offset> layout = {offsets, bytes};
  const size_t size = offsets.size() - 1;
  if (layout.At(0) < 0 || layout.At(size) < 0 ||
      layout.At(size) - layout.first != bytes.size()) {
    return layout.Fault(0, size);
  }
  *text = std::make_shared<TextIn<Offsets<Offset>>>(layout, size);
  return {};
}

template Status MakeOffsetText(Span<const int32_t>, std::string_view,
                               std::shared_ptr<const Text>*);
template Status MakeOffsetText(Span<const int64_t>, std::string_view,
                               std::shared_ptr<const Text>*);

std::shared_ptr<const Text> MakeViewText(
    std::string_view views, std::vector<std::string_view> buffers) {
  return std::make_shared<ViewText>(views, std::move(buffers));
}

CodedText::CodedText(Column codes, size_t size, Entries entries)
    : Text(size),
      codes_(codes),
      entries_(std::move(entries)),
      serial_number_(NextSerialNumber()),
      entries_are_sound_(AreSound(entries_, size)) {}

// A negative code becomes too large for any dictionary.
const uint64_t* CodedText::RawCodes(Selection selection,
                                    int64_t* scratch) const {
  Column codes = codes_;
  if (codes.type == ColumnType::kUint64) codes.type = ColumnType::kInt64;
  return reinterpret_cast<const uint64_t*>(
      ToWorkingForm(codes, selection, scratch));
}

void CodedText::Codes(Selection selection, size_t* out) const {
  int64_t scratch[kChunkRows];
  const uint64_t* const codes = RawCodes(selection, scratch);
  const size_t limit = entries_.size;
  for (size_t i = 0; i < selection.size; ++i) {
    out[i] = codes[i] < limit ? codes[i] : 0;
  }
}

Status CodedText::Check(Selection selection, const bool* missing) const {
  int64_t scratch[kChunkRows];
  const uint64_t* const codes = RawCodes(selection, scratch);
  // The top bit says that a code is negative or past the last.
  uint64_t outside = 0;
  const uint64_t last = entries_.size - 1;
  for (size_t i = 0; i < selection.size; ++i) {
    outside |= codes[i] | (last - codes[i]);
  }
  if (outside >> 63 == 0 && entries_are_sound_) return {};

  size_t used[kChunkRows];
  size_t count = 0;
  for (size_t i = 0; i < selection.size; ++i) {
    if (missing && missing[selection[i]]) continue;
    const uint64_t code = used[count++] = codes[i];
    if (code < entries_.size) continue;
    const bool negative = code >> 63 && codes_.type != ColumnType::kUint64;
    return Status::Invalid("code ", selection[i], " is ", negative ? "-" : "",
                           negative ? -code : code, ", but the dictionary has ",
                           entries_.size, " entries");
  }
  if (entries_are_sound_) return {};
  return entries_.column.text->Check(Selection::Of(used, count), nullptr);
}

void CodedText::View(Selection selection, std::string_view* out) const {
  if (entries_.size == 0) return std::fill(out, out + selection.size, "");
  size_t codes[kChunkRows];
  Codes(selection, codes);
  ToWorkingForm(entries_.column, Selection::Of(codes, selection.size), out);
}

}  // namespace tfco
