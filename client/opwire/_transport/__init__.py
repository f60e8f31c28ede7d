"""Carrying a call to an engine: `embedded`, or `remote` over HTTP."""
