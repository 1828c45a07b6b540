"""What runs inside the project's own Python processes, to show them a GPU or to give them what is already built.

`site/sitecustomize.py` is put on PYTHONPATH, and starts what `settings.Hooks` asks for. The project may start any
Python, so these modules import little, and nothing of torch until the project does.
"""
