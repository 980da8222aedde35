"""What is kept out of the log, under keys that can be destroyed."""
