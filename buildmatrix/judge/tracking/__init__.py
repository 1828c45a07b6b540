"""What a night of `track` means, and what a history of nights shows.

A night is a gate between a reference commit and the tracked one. `regressions` picks what in it is a signal, and
`reference` says whether the tracked commit takes the reference's place. If it does, `drift` keeps the creep that had
added up, so that none is forgiven. `readings` makes the night's record, and `trends` joins the records into lines.
"""
