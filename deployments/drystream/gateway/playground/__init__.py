"""The playground: a web page in `static/`, and the code that serves it."""
