"""`make bench`: measures paperwake against a baseline or a lower bound in the same run."""
