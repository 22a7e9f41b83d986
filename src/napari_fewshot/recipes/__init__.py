"""The papers' own networks: what they are, how they are trained, and how they predict."""
