"""From a comparison to markdown, terminal text, JSON and charts."""
