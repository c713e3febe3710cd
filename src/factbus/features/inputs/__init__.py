"""Inputs that an agent chose to keep: masked, encrypted and outside the log."""
