"""Turns the scene into engine requests, and the results into takes."""
