"""Authorship, citations and interactions, as sparse structures that are updated in place."""
