"""One module for each study, found by its name. It has a function `study(setup) -> Findings`."""
