"""What the tests of a store's files and their deleted bytes need."""
