"""A person's rows under other users, in a store that has `subject_fields`: finding, reading and purging."""
