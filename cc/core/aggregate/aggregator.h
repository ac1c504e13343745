// Statistics by group over a stream of batches: the one state behind the
// dataset, `tfco.aggregate`, Beam and the layers.
//
// Results depend on the sequence of rows and merges alone, not on how rows are
// batched or on the number of threads. Memory grows with the groups and not
// with the batch.

#ifndef TFCO_CC_CORE_AGGREGATE_AGGREGATOR_H_
#define TFCO_CC_CORE_AGGREGATE_AGGREGATOR_H_

#include <memory>
#include <vector>

#include "cc/core/aggregate/accumulator.h"
#include "cc/core/aggregate/batch.h"
#include "cc/core/aggregate/group_table.h"
#include "cc/core/aggregate/plan.h"

namespace tfco {

// Threads may call the const methods together.
class Aggregator {
 public:
  // `plan` must outlive the aggregator.
  static Status Create(const AggregatePlan& plan,
                       std::unique_ptr<Aggregator>* aggregator);

  const AggregatePlan& plan() const { return plan_; }
  const GroupTable& table() const { return table_; }

  // Fails for good once an update has stopped halfway, for lack of memory or at
  // a limit. The const methods below need it to pass.
  Status CheckWhole() const;

  // The batches must have passed CheckBatch.
  Status Add(Span<const Batch> batches, const Workers& workers = {});

  // For one group: its results are side by side if the column has vectors.
  ResultKind KindOf(size_t statistic) const;
  size_t ResultSize(size_t statistic, GroupId group) const;
  // As Accumulator::Results.
  Status Results(size_t statistic, Span<const GroupId> groups, void* out) const;
  // Marks those of the results that mean nothing, and returns whether any does.
  // The statistic's kind must have `may_be_missing`.
  bool FindMissing(size_t statistic, Span<const GroupId> groups,
                   bool* missing) const;

  // Frees what it can of a group that will not be used again.
  void Release(GroupId group);

  // As Accumulator::Compact, for every group.
  Status Compact(bool keep_exact);

  // A uint64 count, then each group's key and statistics, for an aggregator of
  // the plan `reader`. That is ours, but a column may have turned from integers
  // to int64, from numbers to double, or to any type if it held only nulls.
  void WriteGroups(Span<const GroupId> groups, const AggregatePlan& reader,
                   ByteWriter* writer) const;
  // Merges what WriteGroups wrote, which is untrusted, and gives the count.
  Status MergeGroups(ByteReader* reader, Layout layout, uint64_t* count);

 private:
  // Up to kChunkRows rows of one batch.
  struct Piece {
    const Batch* batch;
    Span<const Column> keys;
    Selection rows;
  };

  // Some pieces and the groups of their rows.
  struct Stage;

  // One of the `count` shares of a statistic's groups. That is a power of two.
  struct Lane {
    size_t statistic, index, count;
  };

  Aggregator(const AggregatePlan& plan, Span<const ColumnType> key_types,
             size_t max_groups)
      : plan_(plan), table_(key_types, max_groups) {}

  // Runs `update`. If that fails or throws, CheckWhole fails from then on.
  template <typename Update>
  Status Guarded(const Update& update);
  size_t Width(size_t statistic) const {
    return plan_.WidthOf(plan_.statistics[statistic]);
  }
  void Grow(size_t lanes);
  void Accumulate(size_t statistic, const Batch& batch, Selection rows,
                  const GroupId* groups, size_t lane);
  Status AddInTurn(Span<const Piece> pieces);
  Status AddInParallel(Span<const Piece> pieces, const Workers& workers);
  void LookUp(Stage& stage, size_t task) const;
  Status AssignAllKeys(const Stage& stage);
  Status AssignNewKeys(const Stage& stage);
  std::vector<Lane> PlanLanes(size_t threads) const;
  void AccumulateLane(const Stage& stage, Lane lane);

  const AggregatePlan& plan_;
  GroupTable table_;
  std::vector<std::unique_ptr<Accumulator>> accumulators_;
  bool whole_ = true;
  bool many_new_keys_ = true;  // In the latest stage.
  // Kept for their capacity.
  std::vector<Column> keys_;
  std::vector<Piece> pieces_;
  std::vector<GroupId> groups_;  // Of two stages.
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_AGGREGATOR_H_
