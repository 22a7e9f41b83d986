"""Meta-training a base on a collection, and evaluating on one."""
