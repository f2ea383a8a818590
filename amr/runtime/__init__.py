"""The process engine: a pure schedule, and its asyncio shell."""
