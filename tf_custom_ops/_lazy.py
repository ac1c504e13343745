"""Lets Keras load a saved layer of `transform`, which is imported on first use."""

import importlib

import keras


class _TransformFeaturesLayer:
    """Holds the layer's registered name until importing `transform` registers the real class."""

    @staticmethod
    def from_config(config: dict[str, object]) -> keras.Layer:
        real = importlib.import_module("tf_custom_ops.transform").TransformFeaturesLayer
        return real.from_config(config)


keras.saving.get_custom_objects()["tf_custom_ops>TransformFeaturesLayer"] = _TransformFeaturesLayer
