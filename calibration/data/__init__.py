"""Raw readings, and their summaries."""
