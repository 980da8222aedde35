"""The formats of transparency logs. These modules take bytes and return bytes, with no I/O."""
