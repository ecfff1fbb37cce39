"""What the dialects share: request fields, errors, and sending a reply."""
