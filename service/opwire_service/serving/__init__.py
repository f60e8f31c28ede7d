"""Admitting a request, and taking it from its bytes to its reply. No web framework is used."""
