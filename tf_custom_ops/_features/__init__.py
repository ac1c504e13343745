"""Analyzers and mappers, which the layers, Beam and `transform` are fronts for. No Keras here.

An *analyzer* is fed batches, merged, pickled and finished into arrays. A *mapper* is a pure
function of values and those arrays, in TensorFlow's own ops. The *planner* finds which analyzers
share a pass.
"""
