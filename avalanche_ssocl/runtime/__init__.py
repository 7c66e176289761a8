"""Devices, randomness, processes and files: what every other part stands on."""
