"""Other tools' feature files: finding and reading them for `ingest`, and writing them for `export`."""
