"""The one configuration schema, and the sources that fill it."""

from drystream.config.schema import Config, EngineConfig, LiveConfig
from drystream.config.sources import load_config, validate

__all__ = ["Config", "EngineConfig", "LiveConfig", "load_config", "validate"]
