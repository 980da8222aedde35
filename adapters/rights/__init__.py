"""What the requests beside a whole erasure ask of a store: rows by a field or a scope, scans, and screens."""
