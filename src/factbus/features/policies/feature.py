"""Policies on the server."""

from factbus.features.policies import pages, service
from factbus.server.feature import Feature

FEATURE = Feature(services=[service], pages=[pages.pages])
