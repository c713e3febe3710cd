"""The command that runs the importers in `factbus.connectors.importers`."""
