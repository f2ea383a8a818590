"""Calls the user's functions and gathers what they give."""
