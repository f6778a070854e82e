"""The formats of `scenegen export`. Each converts one scene to files; `scenegen.jobs.export` writes them."""
