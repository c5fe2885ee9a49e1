"""MLflow: runs with their lineage, and registered models that load without slidelake."""
