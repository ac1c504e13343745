// With several threads, rows are taken a window at a time, in three steps:
//
// 1. The threads look up the keys of different rows, and change nothing.
// 2. One thread adds the keys that were not found.
// 3. Each thread has a lane, which is a share of the groups, and goes through
//    the whole window for their rows. So every group sees its rows in order.

#include "cc/core/aggregate/aggregator.h"

#include <algorithm>

namespace tfco {
namespace {

constexpr size_t kWindowPieces = 256;
constexpr size_t kPiecesPerTask = 8;
// Neighbouring groups share cache lines, so they share a lane.
constexpr size_t kGroupsPerStripe = 32;

// Puts the positions of the rows whose group passes `test` in `chosen`.
template <typename Test>
size_t Choose(Selection rows, const GroupId* groups, const Test& test,
              size_t* chosen) {
  size_t count = 0;
  for (size_t i = 0; i < rows.size; ++i) {
    chosen[count] = rows.start + i;
    count += test(groups[i]);
  }
  return count;
}

}  // namespace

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
      for (size_t i = 0; i < batch.size(); ++i) {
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
  TFCO_RETURN_IF_ERROR(AssignInParallel(pieces, workers));
  const size_t most_lanes =
      std::min(workers.count, table_.size() / kGroupsPerStripe);
  size_t lanes = 1;
  while (2 * lanes <= most_lanes) lanes *= 2;
  Grow(lanes);

  // A statistic that is not split into lanes is a task by itself.
  std::vector<size_t> unsplit;
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    if (lanes == 1 || !accumulators_[i]->has_lanes()) unsplit.push_back(i);
  }
  if (unsplit.size() == accumulators_.size()) lanes = 0;
  RunTasks(unsplit.size() + lanes, workers.count - 1, workers.schedule,
           [&](size_t task) {
             if (task >= unsplit.size()) {
               return AccumulateLane(pieces, task - unsplit.size(), lanes);
             }
             for (size_t i = 0; i < pieces.size(); ++i) {
               Accumulate(unsplit[task], *pieces[i].batch, pieces[i].rows,
                          &groups_[i * kChunkRows], 0);
             }
           });
  return {};
}

Status Aggregator::AssignInParallel(Span<const Piece> pieces,
                                    const Workers& workers) {
  groups_.resize(std::max(groups_.size(), pieces.size() * kChunkRows));
  bool has_new_keys[kWindowPieces];
  const size_t tasks = (pieces.size() + kPiecesPerTask - 1) / kPiecesPerTask;
  RunTasks(tasks, workers.count - 1, workers.schedule, [&](size_t task) {
    const size_t end = std::min((task + 1) * kPiecesPerTask, pieces.size());
    for (size_t i = task * kPiecesPerTask; i < end; ++i) {
      const Span<GroupId> groups(&groups_[i * kChunkRows], pieces[i].rows.size);
      table_.Find(pieces[i].keys, pieces[i].rows, groups.data());
      has_new_keys[i] = !AllKnown(groups);
    }
  });

  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!has_new_keys[i]) continue;
    const Selection rows = pieces[i].rows;
    GroupId* const groups = &groups_[i * kChunkRows];
    size_t chosen[kChunkRows];
    const size_t count = Choose(
        rows, groups, [](GroupId group) { return group == kNoKey; }, chosen);
    GroupId added[kChunkRows];
    TFCO_RETURN_IF_ERROR(
        table_.Assign(pieces[i].keys, Selection::Of(chosen, count), added));
    for (size_t j = 0; j < count; ++j)
      groups[chosen[j] - rows.start] = added[j];
  }
  return {};
}

// `lanes` is a power of two.
void Aggregator::AccumulateLane(Span<const Piece> pieces, size_t lane,
                                size_t lanes) {
  const GroupId lane_bits = (lanes - 1) * kGroupsPerStripe;
  const GroupId our_bits = lane * kGroupsPerStripe;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Selection rows = pieces[i].rows;
    const GroupId* const groups = &groups_[i * kChunkRows];
    size_t chosen[kChunkRows];
    const size_t count = Choose(
        rows, groups,
        [=](GroupId group) { return (group & lane_bits) == our_bits; }, chosen);
    GroupId ours[kChunkRows];
    for (size_t j = 0; j < count; ++j) ours[j] = groups[chosen[j] - rows.start];
    for (size_t j = 0; j < accumulators_.size(); ++j) {
      if (!accumulators_[j]->has_lanes()) continue;
      Accumulate(j, *pieces[i].batch, Selection::Of(chosen, count), ours, lane);
    }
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

void Aggregator::Release(GroupId group) {
  for (size_t i = 0; i < accumulators_.size(); ++i) {
    for (size_t j = 0, width = Width(i); j < width; ++j) {
      accumulators_[i]->Release(group * width + j);
    }
  }
}

void Aggregator::WriteGroups(Span<const GroupId> groups,
                             const AggregatePlan& reader,
                             ByteWriter* writer) const {
  const auto turns = [&](std::optional<size_t> column) {
    return column && IsInteger(plan_.columns[*column].type) &&
           reader.columns[*column].type == ColumnType::kDouble;
  };
  writer->Write<uint64_t>(groups.size());
  for (const GroupId group : groups) {
    table_.WriteKey(group, writer);
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      const AsDoubles as_doubles = {turns(plan_.statistics[i].values),
                                    turns(plan_.statistics[i].order)};
      for (size_t j = 0, width = Width(i); j < width; ++j) {
        accumulators_[i]->Write(group * width + j, as_doubles, writer);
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
