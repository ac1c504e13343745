"""Pickles of version 0.2.0 name the layer by this module."""

from tf_custom_ops.transform._output import TransformFeaturesLayer as TransformFeaturesLayer
