// The least number that a group's rows have in the stream.

#include <algorithm>
#include <limits>

#include "cc/core/aggregate/large_vector.h"
#include "cc/core/aggregate/statistic.h"

namespace tfco::statistics {
namespace {

// Rows mostly come in ascending order, and can then change only a cell that has
// none yet. While there is no such cell, they are not looked at.
class FirstRows : public Accumulator {
 public:
  FirstRows() : Accumulator({ColumnType::kInt64, 1}) {}

  void Grow(size_t cells, size_t) override {
    empty_cells_ += cells - rows_.size();
    rows_.resize(cells, kNoRow);
  }

  Work work() const override { return Work::kIndivisible; }

  void Add(const Entries& entries, size_t) override {
    const Selection rows = entries.rows;
    const uint64_t first = entries.first_row;
    if (rows.size == 0) return;
    if (empty_cells_ == 0 && first + rows[0] >= highest_) return;
    size_t filled = 0;
    ForEachIndexed(rows_, entries.cells, [&](uint64_t& least, size_t i) {
      filled += least == kNoRow;
      least = std::min(least, first + rows[i]);
    });
    empty_cells_ -= filled;
    highest_ = std::max(highest_, first + rows[rows.size - 1]);
  }

  Status Results(Span<const Cell> cells, void* out) const override {
    for (size_t i = 0; i < cells.size(); ++i) {
      PrefetchAhead(rows_, cells, i);
      static_cast<int64_t*>(out)[i] = rows_[cells[i]];
    }
    return {};
  }

  void Write(Cell cell, Conversions, ByteWriter* writer) const override {
    writer->Write(rows_[cell]);
  }

  Status Merge(Cell cell, ByteReader* reader, Layout) override {
    uint64_t row;
    if (!reader->Read(&row)) return GroupCutShort();
    if (row >= rows_[cell]) return {};
    empty_cells_ -= rows_[cell] == kNoRow;
    rows_[cell] = row;
    highest_ = std::max(highest_, row);
    return {};
  }

 private:
  static constexpr uint64_t kNoRow = std::numeric_limits<uint64_t>::max();

  LargeVector<uint64_t> rows_;
  size_t empty_cells_ = 0;
  uint64_t highest_ = 0;  // No cell holds a later row.
};

Status MakeFirstRow(const StatisticOptions&,
                    std::unique_ptr<Accumulator>* made) {
  *made = std::make_unique<FirstRows>();
  return {};
}

}  // namespace

// An int64, which is -1 without rows.
const StatisticKind kFirstRow = {"first_row", StatisticKind::kNoValues,
                                 StatisticKind::kNothingElse, /*parameters=*/{},
                                 MakeFirstRow};

}  // namespace tfco::statistics
