"""Reads a project's build files, without running them, to write its first recipe and to give advice that is true of it.

`project_files.ProjectFiles` holds the text. `python_code`, `cmake_code`, `make_code` and `sources` leave of it what is
built, as `conditions` decides, in a `cited_text.CitedText`. `examination.examine` picks the build, and has one of the
`*_projects` modules fill in `findings.Findings`, which `release_job` corrects. `targets` finds the lists that the
project ships, `versions` chooses torch and CUDA for them, and `recipe_text` writes the result.
"""
