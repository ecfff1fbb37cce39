"""Reads a model's or an adapter's files from S3 or Google Cloud Storage."""
