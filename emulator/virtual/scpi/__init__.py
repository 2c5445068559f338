"""The SCPI language, as an instrument understands it."""
