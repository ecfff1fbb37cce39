"""What runs inside Serve's HTTP proxy. Operators name `middlewares` in a variable."""

from drystream.gateway.proxy.middleware import middlewares

__all__ = ["middlewares"]
