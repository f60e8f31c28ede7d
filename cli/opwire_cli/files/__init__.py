"""The files that `opwire run` reads and writes."""
