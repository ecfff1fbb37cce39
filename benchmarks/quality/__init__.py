"""How often replies loop and copies stay exact, and how well loops are caught."""
