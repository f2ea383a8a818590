"""Decides which task runs where, and when. Pure: events go in and commands come out."""
