"""Reading lists of requests from CSV and xlsx files.

- `lists`: importing a list of requests, and reading a map from emails to ids.
- `tables`, `columns`: finding the table in a file, and the meaning of each column.
- `cells`, `dates`: parsing one value.
"""
