"""The models that a gateway serves: their names, keys and health, and calls to them."""
