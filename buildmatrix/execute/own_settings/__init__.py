"""Sees the settings that a project itself chooses, where the recipe or buildmatrix replaces them.

`withholding` makes a job without the replacements. `dry_runs` runs its build with compilers that return at once, and
`requests` reads what the commands asked for. `own_variants` compares the two sides, and adds a variant that is built as
the project asks wherever the recipe's own would hide a difference. `origins` says where changed targets come from, and
`lists_elsewhere` finds those that no build reads.
"""
