// Numbers distinct strings, as key_id.h describes.

#ifndef TFCO_CC_CORE_AGGREGATE_STRING_INDEX_H_
#define TFCO_CC_CORE_AGGREGATE_STRING_INDEX_H_

#include <string>
#include <string_view>
#include <vector>

#include "cc/core/aggregate/hash_slots.h"
#include "cc/core/aggregate/text.h"

namespace tfco {

class StringIndex {
 public:
  StringIndex() { slots_.Rebuild({}); }

  size_t size() const { return fingerprints_.size(); }
  std::string_view key(KeyId id) const {
    return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]};
  }

  // None of the selected strings is missing. An entry of a CodedText is looked
  // up once, when Assign first meets its code. Until then Find gives kNoKey.
  void Assign(Column column, Selection selection, KeyId* ids);
  void Find(Column column, Selection selection, KeyId* ids) const;

  void Assign(const std::string_view* keys, Span<KeyId> ids) {
    Assign({ColumnType::kString, keys}, Selection::Run(0, ids.size()),
           ids.data());
  }

  // The ids in ascending order of their keys, compared as unsigned bytes.
  std::vector<KeyId> Sorted() const;

 private:
  class Chunk;

  void FindChunk(const Chunk& chunk, Span<KeyId> ids) const;
  KeyId FindOne(std::string_view text, Fingerprint fingerprint) const;
  KeyId Add(std::string_view text, Fingerprint fingerprint);
  void AssignCodes(const CodedText& text, Selection selection, KeyId* ids);

  std::string bytes_;
  LargeVector<size_t> offsets_ = {0};
  LargeVector<Fingerprint> fingerprints_;
  HashSlots<Fingerprint> slots_;

  // The ids of the codes of the latest CodedText. Only `codes_met_` differ from
  // kNoKey, so that turning to the next costs nothing for unused entries.
  uint64_t serial_number_ = 0;
  LargeVector<KeyId> id_of_code_;
  std::vector<size_t> codes_met_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_STRING_INDEX_H_
