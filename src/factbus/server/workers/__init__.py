"""Worker processes, which take intake's pure work and the sending of webhooks off the main process.

The main process keeps the port, the database, the leases and the metrics. A worker holds nothing that is not in the
database or in a request that the main process has yet to answer, so it can be killed at any moment.
"""
