"""One module for each family: its signs, its markers and the form of its calls."""
