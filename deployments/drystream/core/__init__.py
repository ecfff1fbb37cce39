"""What the three deployments share, above all the values that pass between them."""
