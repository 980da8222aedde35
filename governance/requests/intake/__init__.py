"""Reading lists of requests from CSV and xlsx files."""
