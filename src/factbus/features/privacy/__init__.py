"""Removing personal data from a log that must still verify: erasure, retention, and pseudonyms."""
