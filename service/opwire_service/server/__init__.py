"""The process and its sockets. Nothing outside this folder imports uvicorn."""
