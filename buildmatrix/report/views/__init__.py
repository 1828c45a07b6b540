"""What each command prints, as a document or as JSON."""
