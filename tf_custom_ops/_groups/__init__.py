"""Aggregation of tables: the state that Beam and the layers share, and `tfco.aggregate`."""

from tf_custom_ops._groups._aggregate import aggregate
from tf_custom_ops._groups._results import KeyResult, ListResult, SummaryResult
from tf_custom_ops._groups._state import Groups, Part

__all__ = ["Groups", "KeyResult", "ListResult", "Part", "SummaryResult", "aggregate"]
