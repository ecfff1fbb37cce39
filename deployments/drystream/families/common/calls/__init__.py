"""Reading the text of a call, and repairing it where it has one reading."""
