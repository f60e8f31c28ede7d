"""Carrying a call to an engine: `remote` over HTTP, with `retries`, or `embedded`."""
