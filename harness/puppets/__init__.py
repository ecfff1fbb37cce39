"""Makes the real engine write the tokens that a case needs."""
