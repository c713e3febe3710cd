"""The overview on the server."""

from factbus.features.overview import pages
from factbus.server.feature import Feature

FEATURE = Feature(pages=[pages.pages])
