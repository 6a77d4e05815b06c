"""Fitting the weights of the ranking methods."""
