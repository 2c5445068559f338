"""Long accuracy runs and fuzzing. In `tests/`, start one with `python -m validation.NAME`."""
