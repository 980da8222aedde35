"""The commands. Each module's docstring names the commands that it adds.

- Setting up: `demo`, `setup`, `serve`, `tokens`.
- Erasing: `erasure`, `retention`, `holds`, `requests`, `stores`.
- Other requests: the package `rights`.
- Reading: `records`, `history`, `export`, `drift`.
- Auditing: `audit`, `evidence`, `anchors`.
- Operating: the package `operating`.
"""
