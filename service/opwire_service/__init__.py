"""The HTTP service and the `opwire` command."""
