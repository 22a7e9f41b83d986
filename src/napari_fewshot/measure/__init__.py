"""Numbers from a mask: its objects, their sizes, and its agreement with a reference."""
