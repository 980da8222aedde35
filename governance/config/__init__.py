"""`quietus.toml`, and what it opens.

- `deployment`: reads the file and the environment, and opens the ledger and the `Governor`.
- `tenants`: chooses a tenant, and keeps tenants apart.
- `stores`: opens the store that a `[stores.NAME]` table describes.
- `environment`: exports a tenant's variables to a store's factory.
- `model`: the type of every setting.
"""
