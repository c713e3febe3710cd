"""Kept inputs on the server. The privacy feature erases and expires them."""

from factbus.features.inputs import service
from factbus.server.feature import Feature

FEATURE = Feature(services=[service])
