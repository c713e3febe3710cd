"""Findings on the server."""

from factbus.features.findings import pages, service
from factbus.server.feature import Feature

FEATURE = Feature(services=[service], pages=[pages.pages])
