"""`quietus mcp`: the Model Context Protocol server.

- `command`: the command, which decides who acts.
- `server`: the protocol.
- `tools`: the tools.
- `rights`: those for the request desk, and for the requests that are no whole erasure.
"""
