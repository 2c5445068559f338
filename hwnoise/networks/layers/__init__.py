"""The layers of a `Network`."""
