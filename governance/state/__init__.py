"""What the log says is true now: each subject's writes, fences and holds."""
