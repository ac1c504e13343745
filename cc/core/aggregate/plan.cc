#include "cc/core/aggregate/plan.h"

#include <algorithm>
#include <locale>
#include <sstream>

namespace tfco {

const char* AggregatePlan::RoleInRows(size_t column) const {
  bool describes_rows = std::count(keys.begin(), keys.end(), column) > 0;
  for (const Statistic& statistic : statistics) {
    if (statistic.partner &&
        (statistic.partner == column || statistic.values == column)) {
      return "paired with another column";
    }
    describes_rows |= statistic.weights == column || statistic.order == column;
  }
  return describes_rows ? "a key, a weight or an order" : nullptr;
}

Status AggregatePlan::Check() const {
  for (size_t i = 0; i < columns.size(); ++i) {
    const auto& [name, type, width] = columns[i];
    if (width > kMaxColumnWidth) {
      return Status::Invalid("a row of '", name, "' has ", *width,
                             " elements, but the limit is ", kMaxColumnWidth);
    }
    if (width && RoleInRows(i)) {
      return Status::Invalid("'", name, "' holds vectors, so it cannot be ",
                             RoleInRows(i));
    }
  }
  for (const size_t key : keys) {
    const ColumnType type = columns[key].type;
    if (!IsInteger(type) && type != ColumnType::kString) {
      return Status::Invalid("the key '", columns[key].name, "' holds floats");
    }
  }
  for (const Statistic& statistic : statistics) {
    const auto weights = statistic.weights;
    if (weights && columns[*weights].type == ColumnType::kString) {
      return Status::Invalid("the weights '", columns[*weights].name,
                             "' hold strings");
    }
  }
  return {};
}

std::string AggregatePlan::Signature() const {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(17);
  text.exceptions(std::ios::badbit);  // Or it would swallow std::bad_alloc.
  const auto describe = [&](const char* role, std::optional<size_t> column) {
    if (!column) return;
    const auto& [name, type, width] = columns[*column];
    text << role << " '" << name << "' " << Name(type);
    if (width) text << '[' << *width << ']';
  };
  text << "by";
  for (const size_t key : keys) describe("", key);
  for (const Statistic& statistic : statistics) {
    text << "; " << statistic.name;
    describe(" of", statistic.values);
    describe(" with", statistic.partner);
    describe(" weighted by", statistic.weights);
    describe(" ordered by", statistic.order);
    for (const double number : statistic.parameters) text << ' ' << number;
  }
  return text.str();
}

}  // namespace tfco
