from tf_custom_ops.transform.schema_utils import schema_as_feature_spec, schema_from_feature_spec

__all__ = ["schema_as_feature_spec", "schema_from_feature_spec"]
