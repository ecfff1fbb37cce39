"""Holds each key to its limits, across all gateways."""
