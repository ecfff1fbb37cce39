"""Says a client's JSON schema again, in the terms that xgrammar or a chat template can read."""
