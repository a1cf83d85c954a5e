"""How a file becomes a `Table`, and a result a file."""
