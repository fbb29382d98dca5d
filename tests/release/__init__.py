"""Holds the code to what each release offered. `record.py` says how to add a release."""
