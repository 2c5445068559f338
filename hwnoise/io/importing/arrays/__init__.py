"""Files and objects of named arrays: which holds the readings, and what its axes are."""
