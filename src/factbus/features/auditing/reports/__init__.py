"""Reports: choosing a case's records on the server, and telling them in plain words with no server."""
