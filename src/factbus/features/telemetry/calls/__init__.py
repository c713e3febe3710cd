"""Counting each model call once, however many reports of it arrive and in whatever order."""
