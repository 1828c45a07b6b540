"""Reads a project's build files, without running them, to write its first recipe and to give advice that is true of it.

`project_files.ProjectFiles` holds the text. `examination.examine` picks the build system, and has one of the
`*_projects` modules fill in `findings.Findings`. `versions` chooses torch, CUDA and targets, and `recipe_text` writes
the result.
"""
