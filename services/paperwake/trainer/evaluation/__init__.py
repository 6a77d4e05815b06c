"""Offline evaluation of ranking methods on a temporal split."""
