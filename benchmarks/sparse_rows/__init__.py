"""How one sparse layer's time and scratch grow with its rows."""
