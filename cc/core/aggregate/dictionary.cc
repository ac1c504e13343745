#include "cc/core/aggregate/dictionary.h"

#include <algorithm>
#include <string>

namespace tfco {

Dictionary::Dictionary(ColumnType type) {
  if (type == ColumnType::kString) index_.emplace<StringIndex>();
}

size_t Dictionary::size() const {
  return std::visit([](const auto& index) { return index.size(); }, index_) +
         (missing_ != kNoKey);
}

void Dictionary::Keys(Span<const KeyId> ids, KeyPart* keys) const {
  std::visit(
      [&](const auto& index) {
        for (const KeyId id : ids) {
          if (id == missing_) {
            *keys++ = Missing();
          } else {
            *keys++ = index.key(id - (id > missing_));
          }
        }
      },
      index_);
}

template <typename LookUp>
bool Dictionary::LookUpPresent(Column column, Selection selection, KeyId* ids,
                               const LookUp& look_up) const {
  size_t present[kChunkRows];
  size_t count = column.missing ? 0 : selection.size;
  for (size_t i = 0; column.missing && i < selection.size; ++i) {
    present[count] = selection[i];
    count += !column.missing[selection[i]];
  }
  const bool has_nulls = count < selection.size;
  look_up(has_nulls ? Selection::Of(present, count) : selection);
  if (missing_ != kNoKey) {
    for (size_t i = 0; i < count; ++i) ids[i] = FromIndex(ids[i]);
  }
  // The first `count` ids are those of the present elements. Moving them to
  // their places from the back overwrites none that is still needed.
  for (size_t i = selection.size; count < i;) {
    --i;
    ids[i] = column.missing[selection[i]] ? missing_ : ids[--count];
  }
  return has_nulls;
}

KeyId Dictionary::AssignMissing() {
  if (missing_ == kNoKey) missing_ = size();
  return missing_;
}

void Dictionary::Assign(Column column, Selection selection, KeyId* ids) {
  const auto assign = [&](Selection present) {
    std::visit([&](auto& index) { index.Assign(column, present, ids); },
               index_);
  };
  if (LookUpPresent(column, selection, ids, assign) && missing_ == kNoKey) {
    std::replace(ids, ids + selection.size, kNoKey, AssignMissing());
  }
}

void Dictionary::Find(Column column, Selection selection, KeyId* ids) const {
  LookUpPresent(column, selection, ids, [&](Selection present) {
    std::visit([&](auto& index) { index.Find(column, present, ids); }, index_);
  });
}

std::vector<KeyId> Dictionary::Sorted() const {
  std::vector<KeyId> ids =
      std::visit([](const auto& index) { return index.Sorted(); }, index_);
  if (missing_ == kNoKey) return ids;
  for (KeyId& id : ids) id = FromIndex(id);
  ids.push_back(missing_);
  return ids;
}

// A flag that says whether the key is there, then the key.
void Dictionary::Write(const KeyPart& key, ByteWriter* writer) {
  writer->Write<uint8_t>(!std::holds_alternative<Missing>(key));
  if (const auto* text = std::get_if<std::string_view>(&key)) {
    writer->WriteArray(*text);
  } else if (const auto* word = std::get_if<int64_t>(&key)) {
    writer->Write(*word);
  }
}

Status Dictionary::Read(ByteReader* reader, Layout layout, KeyId* id) {
  uint8_t present = 1;
  if (layout != Layout::kFirst && !reader->Read(&present)) {
    return GroupCutShort();
  }
  if (!present) {
    *id = AssignMissing();
    return {};
  }
  if (auto* strings = std::get_if<StringIndex>(&index_)) {
    std::string text;
    if (!reader->ReadArray(&text)) return GroupCutShort();
    const std::string_view view = text;
    strings->Assign(&view, {id, 1});
  } else {
    int64_t word;
    if (!reader->Read(&word)) return GroupCutShort();
    std::get<IntegerIndex>(index_).Assign(&word, {id, 1});
  }
  *id = FromIndex(*id);
  return {};
}

}  // namespace tfco
