"""Reading lists of requests from CSV and xlsx files.

- `lists`: reading and importing a list of requests. `maps`: reading a map from emails to ids.
- `reader`, `report`: applying a mapping, and how it went. `doubts`: the signs of a misreading.
- `mapping`: what the user says about a list. `kept`, `uploads`: mappings and files that wait in the ledger.
- `tables`, `columns`, `rows`: finding the table in a file, the meaning of each column, and each request.
- `workbook`: the cells of an xlsx file. `limits`: how large a list may be.
- `cells`, `choices`, `dates`, `vocabulary`: parsing one value.
"""
