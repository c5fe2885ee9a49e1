"""What the user sees: progress, tables and pages."""
