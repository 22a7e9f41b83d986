"""How far a result can be trusted, and where more paint would help."""
