"""Everything that submits jobs or reads results: the client, files and the HTTP API."""
