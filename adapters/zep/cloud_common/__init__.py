"""What Zep Cloud 3 and 4 share: `session` asks the questions, `batches` and `episodes` read with it."""
