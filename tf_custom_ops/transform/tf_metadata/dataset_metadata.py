from tf_custom_ops.transform._metadata import DatasetMetadata

__all__ = ["DatasetMetadata"]
