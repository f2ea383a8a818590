"""`python -m amr` is the `amr` command."""

from amr.cli import main

raise SystemExit(main())
