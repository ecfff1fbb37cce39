"""The one configuration schema, and the sources that fill it."""

from drystream.config.layers import validate
from drystream.config.settings import (
    Config,
    EngineConfig,
    GatewayConfig,
    LiveConfig,
    ModelConfig,
)
from drystream.config.sources import load_config

__all__ = [
    "Config",
    "EngineConfig",
    "GatewayConfig",
    "LiveConfig",
    "ModelConfig",
    "load_config",
    "validate",
]
