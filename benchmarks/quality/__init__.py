"""How often replies loop, how often copies stay exact, and how well loops are caught."""
