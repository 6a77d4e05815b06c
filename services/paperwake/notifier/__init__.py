"""Consumes alerts and sends them as email, through an outbox."""
