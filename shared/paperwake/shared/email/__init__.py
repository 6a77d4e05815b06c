"""Addresses, consent, cadences and signed links. No I/O."""
