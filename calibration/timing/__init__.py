"""How the noise behaves in time."""
