"""The files of a checkout and of a commit, made so alike that only the change tells them apart.

`merge_base` says which commit a checkout is compared with. `export` writes that commit into a folder as this checkout
would hold it, with the help of `submodules` and `lfs`, and leaves an `exported.Export` beside it. `listing` then lists
a folder of either tree by the same rules, `hashes` says which of its files git vouches for, and `copying` copies
the rest.
"""
