"""One module for each command, named after it and holding a function `command`. Each imports what is heavy inside."""
