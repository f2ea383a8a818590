"""Times amr beside its peers: `python -m scripts.benchmark --help`.

`cases` says what is run and `on_*` how each engine runs it. Timed processes import `cases` and
`functions`, so those two load nothing heavy.
"""
