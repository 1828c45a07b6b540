"""Says what to ship, from what was built once.

`lists` finds the architecture lists that harm no listed GPU, `sizing` predicts what each weighs in each packing, and
`options` ranks them by what they give up. `waste` finds the kernels that are stored twice, and the largest templates.
"""
