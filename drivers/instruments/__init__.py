"""One module for each make of instrument. None has been run on real hardware."""
