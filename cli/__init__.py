"""The command line.

- `app`: the program, and its list of commands.
- `commands`: one module for each group of commands.
- `mcp`: the MCP server.
- `command`, `options`: the options that commands share.
- `inputs`: reading the files that arguments name.
- `output`, `views`, `status`: printing, showing receipts, and exit statuses.
- `offline`: a Mem0 that needs no network, for the demos.
"""

from .app import main as main
