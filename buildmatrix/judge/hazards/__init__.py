"""Finds the harm that built files show, with no GPU.

`of_files` lists what a build has, and `of_changes` what head gained. Both look at `kernels`, by what a GPU would really
run, at host code and at `wheels`. The `ruling` says which fail. A `hazard` holds only facts, and the report words them.
"""
