"""Old names, until the mappers import `reports`."""

from factbus.connectors.calls.reports import CallReport, MatchKey, ReporterKind, Trust, key_of, ref_of

__all__ = ["Look", "Trust", "Twin", "Vantage", "key_of", "ref_of"]

Look, Twin, Vantage = MatchKey, CallReport, ReporterKind
