"""What the deployments share for `/metrics` and for traces. It knows nothing of Ray."""
