"""Goes when telemetry has switched."""

from factbus.intake.publishing import Admission, Arrival

__all__ = ["Admission", "Arrival"]
