#include "cc/core/aggregate/batch.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "cc/core/quantiles/checks.h"

namespace tfco {
namespace {

// Rows without elements take time but no memory, so a batch can claim any
// number of them.
constexpr size_t kMaxEmptyRows = size_t{1} << 31;

Status CheckShape(const AggregatePlan& plan, const Batch& batch, size_t index) {
  const std::string& name = plan.columns[index].name;
  const BatchColumn& column = batch[index];
  if (column.rows() != batch[0].rows()) {
    return Status::Invalid("columns must have equal lengths, but '",
                           plan.columns[0].name, "' has ", batch[0].rows(),
                           " rows and '", name, "' has ", column.rows());
  }
  if (plan.columns[index].width == 0 && column.rows() > kMaxEmptyRows) {
    return Status::Invalid("'", name, "' has ", column.rows(),
                           " empty rows, but the limit is ", kMaxEmptyRows);
  }
  const Span<const int64_t> splits = column.splits;
  if (splits.empty()) return {};
  if (const char* role = plan.RoleInRows(index)) {
    return Status::Invalid("'", name, "' is ragged, so it cannot be ", role);
  }
  if (splits.front() != 0 || !std::is_sorted(splits.begin(), splits.end()) ||
      static_cast<uint64_t>(splits.back()) != column.size) {
    return Status::Invalid("the row splits of '", name,
                           "' must ascend from 0 to ", column.size);
  }
  return {};
}

// Gives the first fault, whatever the number of threads.
Status CheckText(const Column& column, const Workers& workers) {
  constexpr size_t kTaskSize = 32 * kChunkRows;
  const size_t size = column.text->size();
  std::vector<Status> found((size + kTaskSize - 1) / kTaskSize);
  const size_t threads = std::clamp<size_t>(found.size() / 2, 1, workers.count);
  RunTasks(found.size(), threads - 1, workers.schedule, [&](size_t task) {
    const size_t end = std::min(size, (task + 1) * kTaskSize);
    for (size_t i = task * kTaskSize; i < end; i += kChunkRows) {
      const auto chunk = Selection::Run(i, std::min(kChunkRows, end - i));
      const Status status = column.text->Check(chunk, column.missing);
      if (status.ok()) continue;
      found[task] = status;
      return;
    }
  });
  for (const Status& status : found) TFCO_RETURN_IF_ERROR(status);
  return {};
}

Status CheckColumn(const AggregatePlan& plan, const Batch& batch, size_t index,
                   const Workers& workers) {
  TFCO_RETURN_IF_ERROR(CheckShape(plan, batch, index));
  if (!batch[index].elements.text) return {};
  const Status status = CheckText(batch[index].elements, workers);
  if (status.ok()) return {};
  return Status::Invalid("column '", plan.columns[index].name,
                         "': ", status.message());
}

struct BadWeight {
  size_t row;
  double weight;
};

// The first among the selected rows.
std::optional<BadWeight> FindBadWeight(
    const AggregatePlan& plan, const AggregatePlan::Statistic& statistic,
    const Batch& batch, Selection rows) {
  const Column& column = batch[*statistic.weights].elements;
  double scratch[kChunkRows];
  if (!column.missing &&
      CheckWeights({ToWorkingForm(column, rows, scratch), rows.size}).ok()) {
    return std::nullopt;
  }
  static constexpr GroupId kAnyGroups[kChunkRows] = {};
  std::optional<BadWeight> found;
  ForEachChunk(plan, statistic, batch, rows, kAnyGroups, [&](Entries entries) {
    bool nulls[kChunkRows], partner_nulls[kChunkRows] = {};
    FindNulls(entries.values, entries.elements, nulls);
    if (entries.partner) {
      FindNulls(*entries.partner, entries.rows, partner_nulls);
    }
    for (size_t i = 0; !found && i < entries.cells.size(); ++i) {
      const size_t row = entries.rows[i];
      const double weight = column.missing && column.missing[row]
                                ? std::numeric_limits<double>::quiet_NaN()
                                : entries.weights[i];
      if (nulls[i] || partner_nulls[i]) continue;
      if (!CheckWeights({&weight, 1}).ok()) found = {row, weight};
    }
  });
  return found;
}

}  // namespace

Status CheckBatch(const AggregatePlan& plan, const Batch& batch,
                  const Workers& workers) {
  for (size_t i = 0; i < batch.columns.size(); ++i) {
    const Status status = CheckColumn(plan, batch, i, workers);
    if (status.ok()) continue;
    return Status::Invalid(status.message(), ", in the batch from row ",
                           batch.first_row);
  }
  const size_t size = batch[0].rows();
  for (const AggregatePlan::Statistic& statistic : plan.statistics) {
    for (size_t row = 0; statistic.weights && row < size; row += kChunkRows) {
      const auto rows = Selection::Run(row, std::min(kChunkRows, size - row));
      if (const auto bad = FindBadWeight(plan, statistic, batch, rows)) {
        return Status::Invalid(
            "column '", plan.columns[*statistic.weights].name,
            "': weights must be finite and not negative, but row ",
            batch.first_row + bad->row, " has ", bad->weight);
      }
    }
  }
  return {};
}

}  // namespace tfco
