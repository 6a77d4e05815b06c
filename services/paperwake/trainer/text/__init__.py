"""Fitting the text model and the concept classifier."""
