// Strings in the buffers in which data frames keep them: the layouts of Apache
// Arrow. All are untrusted, may have any alignment, and must outlive the Text.

#ifndef TFCO_CC_CORE_AGGREGATE_TEXT_H_
#define TFCO_CC_CORE_AGGREGATE_TEXT_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "cc/core/aggregate/column.h"
#include "cc/core/aggregate/fingerprint.h"
#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {

class CodedText;

// Threads may call all methods together.
class Text {
 public:
  explicit Text(size_t size) : size_(size) {}
  Text(const Text&) = delete;
  virtual ~Text() = default;

  size_t size() const { return size_; }

  // A column of the strings, which lasts as long as this object.
  Column AsColumn() const;

  // Demands that the selected strings lie inside their buffers. Skips those
  // that `missing` marks, unless it is null.
  virtual Status Check(Selection selection, const bool* missing) const = 0;

  // Is safe for any string, but means nothing for one that would fail Check.
  virtual void View(Selection selection, std::string_view* out) const = 0;

  // As Column::try_fingerprints.
  virtual bool TryFingerprints(Selection, Fingerprint*) const { return false; }

  virtual const CodedText* coded() const { return nullptr; }

 private:
  const size_t size_;
};

// Strings that lie end to end. `bytes` begins at the first offset, and each
// further offset ends a string. Offset is int32_t or int64_t.
template <typename Offset>
Status MakeOffsetText(Span<const Offset> offsets, std::string_view bytes,
                      std::shared_ptr<const Text>* text);

// Each string is a view: an int32 length, then either up to 12 bytes and any
// padding, or 4 bytes that are ignored, the int32 index of a buffer and an
// int32 offset into it.
inline constexpr size_t kViewBytes = 16;
std::shared_ptr<const Text> MakeViewText(std::string_view views,
                                         std::vector<std::string_view> buffers);

// Each string is the place of an entry in a dictionary. Entries may repeat, and
// one that no code names is never read.
class CodedText : public Text {
 public:
  struct Entries {
    Column column;  // Without nulls.
    size_t size;
    std::shared_ptr<const Text> owner = {};  // Of `column.text`.
  };

  // There are `size` codes, which are integers.
  CodedText(Column codes, size_t size, Entries entries);

  const Entries& entries() const { return entries_; }

  // No other object of this process has the same, so it tells a cache whether
  // codes still mean what they did.
  uint64_t serial_number() const { return serial_number_; }

  // Gives the selected codes, with 0 for any that is out of range.
  void Codes(Selection selection, size_t* out) const;

  Status Check(Selection selection, const bool* missing) const override;
  void View(Selection selection, std::string_view* out) const override;
  const CodedText* coded() const override { return this; }

 private:
  const uint64_t* RawCodes(Selection selection, int64_t* scratch) const;

  const Column codes_;
  const Entries entries_;
  const uint64_t serial_number_;
  // Whether all entries are known to pass Check.
  const bool entries_are_sound_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_TEXT_H_
