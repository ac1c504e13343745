"""The Beam combiner of analyzers, for `Adapt` and for `transform.beam`."""

import copy
from collections.abc import Hashable, Iterable
from typing import Any

import apache_beam as beam

from tf_custom_ops._analysis import Analyzer

Analyzers = dict[Hashable, Analyzer[Any]]


class MergeAnalyzers(beam.CombineFn):
    """Merges dicts of analyzers, key by key. Its elements, accumulators and output are such dicts.

    Beam lets a method change only its first accumulator, so analyzers are copied out of the others.
    """

    def create_accumulator(self) -> Analyzers:
        return {}

    def add_input(self, analyzers: Analyzers, element: Analyzers) -> Analyzers:
        return _merge(analyzers, element)

    def merge_accumulators(self, accumulators: Iterable[Analyzers]) -> Analyzers:
        others = iter(accumulators)
        merged = next(others, {})
        for analyzers in others:
            _merge(merged, analyzers)
        return merged

    def extract_output(self, merged: Analyzers) -> object:
        return merged


def _merge(merged: Analyzers, analyzers: Analyzers) -> Analyzers:
    for key, analyzer in analyzers.items():
        if key in merged:
            merged[key].merge(analyzer)
        else:
            merged[key] = copy.deepcopy(analyzer)
    return merged
