"""The checks behind `paperwake doctor`."""
