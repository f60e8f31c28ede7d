"""The two formats of a body, JSON and the frame. Nothing here does I/O."""

JSON = "application/json"
FRAME = "application/vnd.opwire.frame"
PROBLEM = "application/problem+json"
