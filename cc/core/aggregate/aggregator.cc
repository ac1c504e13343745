// Batches are cut into pieces of up to kChunkRows rows, which a lone thread
// adds one by one. With several threads, runs of pieces, called stages, go
// through a pipeline:
//
// 1. Threads look up the keys of different rows, and change nothing.
// 2. One thread adds the keys that were not found.
// 3. While the next stage is looked up, each statistic is a task that goes
//    through all rows of this one. A statistic that would keep the others
//    waiting is split into lanes, each of which takes a share of the groups.
//
// So every group sees its rows in order. While many keys are new, looking them
// up first is wasted, and one task does steps 1 and 2 at once.

#include "cc/core/aggregate/aggregator.h"

#include <algorithm>
#include <array>

#include "cc/core/aggregate/statistic.h"

namespace tfco {
namespace {

// Fewer values than this do not repay waking a thread.
constexpr size_t kMinParallelValues = 1 << 16;
// The most pieces that are listed at once, so that the list stays small.
constexpr size_t kWindowPieces = 1024;
constexpr size_t kStagePieces = 64;
constexpr size_t kPiecesPerLookup = 2;
// Neighbouring groups share cache lines, so they share a lane.
constexpr size_t kGroupsPerStripe = 64;
// From here on, a row of vectors costs more to add than to look up.
constexpr size_t kCostlyWidth = 4;

// The rows of a piece whose group passes a test, with those groups.
struct Chosen {
  template <typename Test>
  Chosen(Selection all, const GroupId* all_groups, const Test& test) {
    size_t count = 0;
    for (size_t i = 0; i < all.size; ++i) {
      const GroupId group = all_groups[i];
      list[count] = all.start + i;
      groups[count] = group;
      count += test(group);
    }
    rows = Selection::Of(list, count);
  }

  size_t list[kChunkRows];
  GroupId groups[kChunkRows];
  Selection rows;
};

}  // namespace

struct Aggregator::Stage {
  GroupId* groups(size_t piece) const { return storage + piece * kChunkRows; }

  Span<const Piece> pieces;
  GroupId* storage;
  std::array<bool, kStagePieces> has_new_keys = {};
};

Status Aggregator::Create(const AggregatePlan& plan,
                          std::unique_ptr<Aggregator>* aggregator) {
  TFCO_RETURN_IF_ERROR(plan.Check());
  std::vector<ColumnType> key_types;
  for (const size_t key : plan.keys) {
    key_types.push_back(plan.columns[key].type);
  }
  size_t width = 1;
  for (const auto& statistic : plan.statistics) {
    width = std::max(width, plan.WidthOf(statistic));
  }
  std::unique_ptr<Aggregator> made(
      new Aggregator(plan, key_types, kMaxGroups / width));
  for (const auto& statistic : plan.statistics) {
    TFCO_RETURN_IF_ERROR(
        MakeAccumulator(plan, statistic, &made->accumulators_.emplace_back()));
  }
  made->Grow(1);
  *aggregator = std::move(made);
  return {};
}

Status Aggregator::CheckWhole() const {
  if (whole_) return {};
  return Status::Invalid(
      "the groups are lost: an earlier update failed halfway");
}

template <typename Update>
Status Aggregator::Guarded(const Update& update) {
  TFCO_RETURN_IF_ERROR(CheckWhole());
  whole_ = false;
  TFCO_RETURN_IF_ERROR(update());
  whole_ = true;
  return {};
}

void Aggregator::Grow(size_t lanes) {
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    accumulators_[i]->Grow(table_.size() * Width(i), lanes);
  }
}

Status Aggregator::Add(Span<const Batch> batches, const Workers& workers) {
  return Guarded([&]() -> Status {
    size_t values = 0;
    keys_.clear();
    for (const Batch& batch : batches) {
      for (const size_t key : plan_.keys) keys_.push_back(batch[key].elements);
      for (size_t i = 0; i < batch.columns.size(); ++i) {
        values += batch[i].size * plan_.columns[i].width.value_or(1);
      }
    }
    const bool in_parallel = workers.count > 1 && values >= kMinParallelValues;
    const auto add_window = [&] {
      Status status =
          in_parallel ? AddInParallel(pieces_, workers) : AddInTurn(pieces_);
      pieces_.clear();
      return status;
    };
    const Column* keys = keys_.data();
    for (const Batch& batch : batches) {
      const size_t size = batch[0].rows();
      for (size_t row = 0; row < size; row += kChunkRows) {
        if (pieces_.size() == kWindowPieces) TFCO_RETURN_IF_ERROR(add_window());
        pieces_.push_back(
            {&batch,
             {keys, plan_.keys.size()},
             Selection::Run(row, std::min(kChunkRows, size - row))});
      }
      keys += plan_.keys.size();
    }
    return add_window();
  });
}

void Aggregator::Accumulate(size_t statistic, const Batch& batch,
                            Selection rows, const GroupId* groups,
                            size_t lane) {
  ForEachChunk(plan_, plan_.statistics[statistic], batch, rows, groups,
               [&](const Entries& entries) {
                 accumulators_[statistic]->Add(entries, lane);
               });
}

Status Aggregator::AddInTurn(Span<const Piece> pieces) {
  GroupId groups[kChunkRows];
  for (const auto& [batch, keys, rows] : pieces) {
    TFCO_RETURN_IF_ERROR(table_.Assign(keys, rows, groups));
    Grow(1);
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      Accumulate(i, *batch, rows, groups, 0);
    }
  }
  return {};
}

Status Aggregator::AddInParallel(Span<const Piece> pieces,
                                 const Workers& workers) {
  groups_.resize(2 * kStagePieces * kChunkRows);
  Stage next = {{}, groups_.data()};
  Stage ready = {{}, groups_.data() + kStagePieces * kChunkRows};
  std::vector<Lane> lanes;
  for (size_t start = 0;; start += ready.pieces.size()) {
    next.pieces =
        pieces.subspan(start, std::min(kStagePieces, pieces.size() - start));
    const size_t known = table_.size();
    const size_t lookups =
        many_new_keys_
            ? 0
            : (next.pieces.size() + kPiecesPerLookup - 1) / kPiecesPerLookup;
    const size_t first_lane = many_new_keys_;
    Status assigned;
    // The long tasks come first, so that the short ones fill in around them.
    const auto run = [&](size_t task) {
      if (task < first_lane) {
        assigned = AssignAllKeys(next);
      } else if (task - first_lane < lanes.size()) {
        AccumulateLane(ready, lanes[task - first_lane]);
      } else {
        LookUp(next, task - lanes.size());
      }
    };
    const size_t tasks = first_lane + lanes.size() + lookups;
    RunTasks(tasks, std::clamp<size_t>(tasks, 1, workers.count) - 1,
             workers.schedule, run);
    if (next.pieces.empty()) return {};
    TFCO_RETURN_IF_ERROR(many_new_keys_ ? assigned : AssignNewKeys(next));
    size_t rows = 0;
    for (const Piece& piece : next.pieces) rows += piece.rows.size;
    many_new_keys_ = table_.size() - known > rows / 3;
    Grow(workers.count);
    lanes = PlanLanes(workers.count);
    std::swap(next, ready);
  }
}

void Aggregator::LookUp(Stage& stage, size_t task) const {
  const size_t end =
      std::min((task + 1) * kPiecesPerLookup, stage.pieces.size());
  for (size_t i = task * kPiecesPerLookup; i < end; ++i) {
    const Piece& piece = stage.pieces[i];
    table_.Find(piece.keys, piece.rows, stage.groups(i));
    stage.has_new_keys[i] = !AllKnown({stage.groups(i), piece.rows.size});
  }
}

Status Aggregator::AssignAllKeys(const Stage& stage) {
  for (size_t i = 0; i < stage.pieces.size(); ++i) {
    const auto& [batch, keys, rows] = stage.pieces[i];
    TFCO_RETURN_IF_ERROR(table_.Assign(keys, rows, stage.groups(i)));
  }
  return {};
}

Status Aggregator::AssignNewKeys(const Stage& stage) {
  for (size_t i = 0; i < stage.pieces.size(); ++i) {
    const auto& [batch, keys, rows] = stage.pieces[i];
    GroupId* const groups = stage.groups(i);
    if (!stage.has_new_keys[i]) continue;
    Chosen added(rows, groups, [](GroupId group) { return group == kNoKey; });
    TFCO_RETURN_IF_ERROR(table_.Assign(keys, added.rows, added.groups));
    for (size_t j = 0; j < added.rows.size; ++j) {
      groups[added.list[j] - rows.start] = added.groups[j];
    }
  }
  return {};
}

// Picking a lane's rows costs about as much as a cheap statistic does, so those
// are split only over threads that the lookups and the others leave idle.
std::vector<Aggregator::Lane> Aggregator::PlanLanes(size_t threads) const {
  std::vector<Lane> lanes;
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    const Accumulator::Work work = accumulators_[i]->work();
    size_t most = std::min(threads, table_.size() / kGroupsPerStripe);
    if (work == Accumulator::Work::kIndivisible) most = 1;
    if (work == Accumulator::Work::kCheap && Width(i) < kCostlyWidth) {
      most = std::min(most, threads / (accumulators_.size() + 1));
    }
    size_t count = 1;
    while (2 * count <= most) count *= 2;
    for (size_t index = 0; index < count; ++index) {
      lanes.push_back({i, index, count});
    }
  }
  return lanes;
}

// Stripes of groups are dealt to the lanes in turn. Of two lanes, the first has
// groups 0 to 63, 128 to 191 and so on.
void Aggregator::AccumulateLane(const Stage& stage, Lane lane) {
  const GroupId lane_bits = (lane.count - 1) * kGroupsPerStripe;
  const GroupId our_bits = lane.index * kGroupsPerStripe;
  for (size_t i = 0; i < stage.pieces.size(); ++i) {
    const auto& [batch, keys, rows] = stage.pieces[i];
    if (lane.count == 1) {
      Accumulate(lane.statistic, *batch, rows, stage.groups(i), 0);
      continue;
    }
    const Chosen ours(rows, stage.groups(i), [=](GroupId group) {
      return (group & lane_bits) == our_bits;
    });
    Accumulate(lane.statistic, *batch, ours.rows, ours.groups, lane.index);
  }
}

ResultKind Aggregator::KindOf(size_t statistic) const {
  ResultKind kind = accumulators_[statistic]->kind();
  if (kind.size) *kind.size *= Width(statistic);
  return kind;
}

size_t Aggregator::ResultSize(size_t statistic, GroupId group) const {
  const std::optional<size_t> size = KindOf(statistic).size;
  return size ? *size : accumulators_[statistic]->ResultSize(group);
}

Status Aggregator::Results(size_t statistic, Span<const GroupId> groups,
                           void* out) const {
  const size_t width = Width(statistic);
  if (width == 1) return accumulators_[statistic]->Results(groups, out);
  std::vector<Cell> cells;
  cells.reserve(groups.size() * width);
  for (const GroupId group : groups) {
    for (size_t j = 0; j < width; ++j) cells.push_back(group * width + j);
  }
  return accumulators_[statistic]->Results(cells, out);
}

bool Aggregator::FindMissing(size_t statistic, Span<const GroupId> groups,
                             bool* missing) const {
  const Accumulator& accumulator = *accumulators_[statistic];
  const size_t width = Width(statistic), size = *accumulator.kind().size;
  bool any = false;
  for (const GroupId group : groups) {
    for (size_t j = 0; size > 0 && j < width; ++j) {
      const bool is_missing = accumulator.IsMissing(group * width + j);
      missing = std::fill_n(missing, size, is_missing);
      any |= is_missing;
    }
  }
  return any;
}

void Aggregator::Release(GroupId group) {
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    for (size_t j = 0, width = Width(i); j < width; ++j) {
      accumulators_[i]->Release(group * width + j);
    }
  }
}

Status Aggregator::Compact(bool keep_exact) {
  return Guarded([&] {
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      for (size_t cell = 0; cell < table_.size() * Width(i); ++cell) {
        accumulators_[i]->Compact(cell, keep_exact);
      }
    }
    return Status();
  });
}

void Aggregator::WriteGroups(Span<const GroupId> groups,
                             const AggregatePlan& reader,
                             ByteWriter* writer) const {
  const auto conversion = [&](std::optional<size_t> column) {
    if (!column) return Conversion::kNone;
    return ConversionBetween(plan_.columns[*column].type,
                             reader.columns[*column].type);
  };
  writer->Write<uint64_t>(groups.size());
  for (const GroupId group : groups) {
    table_.WriteKey(group, writer);
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      const Conversions conversions = {conversion(plan_.statistics[i].values),
                                       conversion(plan_.statistics[i].order)};
      for (size_t j = 0, width = Width(i); j < width; ++j) {
        accumulators_[i]->Write(group * width + j, conversions, writer);
      }
    }
  }
}

Status Aggregator::MergeGroups(ByteReader* reader, Layout layout,
                               uint64_t* count) {
  return Guarded([&]() -> Status {
    // Only the one group of no keys can take no bytes.
    if (!reader->Read(count) || *count > reader->remaining() + 1) {
      return GroupCutShort();
    }
    for (uint64_t left = *count; left > 0; --left) {
      GroupId group;
      TFCO_RETURN_IF_ERROR(table_.ReadKey(reader, layout, &group));
      Grow(1);
      for (size_t i = 0; i < accumulators_.size(); ++i) {
        for (size_t j = 0, width = Width(i); j < width; ++j) {
          TFCO_RETURN_IF_ERROR(
              accumulators_[i]->Merge(group * width + j, reader, layout));
        }
      }
    }
    return {};
  });
}

}  // namespace tfco
