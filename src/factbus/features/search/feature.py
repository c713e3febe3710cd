"""Search on the server. The index that it reads is the ledger's, and the events feature keeps it current."""

from factbus.features.search import pages, service
from factbus.server.feature import Feature

FEATURE = Feature(services=[service], pages=[pages.pages])
