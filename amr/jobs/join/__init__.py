"""`amr.join`: the job, the choice of its strategy, and its maps."""
