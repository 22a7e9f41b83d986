"""The parts of which the networks for planes and for volumes are built."""
