"""The data pipeline, from a manifest to padded batches."""
