"""The check in the browser: the JavaScript verifier, and the static page around it."""
