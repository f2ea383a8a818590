"""Hosts, links and how flows share them. Pure: time is an argument."""
