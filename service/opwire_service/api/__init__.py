"""HTTP as callers see it: routes, formats, keys, errors and their description."""
