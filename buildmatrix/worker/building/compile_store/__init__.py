"""The store of compiles, as a compiler's wrapper uses it.

A command's *key* is a digest of what is known before it runs: its words, its folder and the files that they name.
The store has a folder for each key, and in it an *entry* for each state of all else that the command turned out to
read: headers, the compiler's own programs, variables, and the places where it looked and found nothing. The watcher
sees those while the command runs.

`command` finds an entry and restores its files, and `keeping` makes one. Paths that differ from build to build are
masked in both, and replaced in the restored files (`passing_names`). A command that could hide such a path in its
output is not stored. docs/reuse.md says why this is not ccache.
"""
