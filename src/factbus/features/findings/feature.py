"""Findings on the server."""

from factbus.features.findings import service
from factbus.server.feature import Feature

FEATURE = Feature(services=[service])
