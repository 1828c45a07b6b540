"""`record`: watches a build that the project runs itself, in place, and writes a run folder of it."""
