"""Volume mode: align the supports to the query, then vote with labels, prototypes and a GP."""
