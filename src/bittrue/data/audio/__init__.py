"""Streams as data: frames in order, from recordings or arrays."""
