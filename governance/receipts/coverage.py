"""The names in a receipt's `not_covered`, in words for people."""

_NO_SIGN = "the ledger has no sign that this person was ever in it"
_WORDS = {
    "rows_declared_to_expire": (
        "memories that the store no longer listed (its operator states that they expire by themselves)"
    ),
}

_EXPLANATIONS = {
    # Any store.
    "backups": "The stores' backups.",
    "llm_provider_logs": "Logs kept by the providers of the AI models to which the text was sent.",
    "mentions_in_other_subjects": "Mentions of this person in other people's memories.",
    "rows_declared_to_expire": (
        "Memories that the store no longer listed. Its operator states that they expire by themselves."
    ),
    "rows_beyond_the_listing": "Any copy of the memory that the store keeps and does not list.",
    "older_rows_in_forks": (
        "If the store is kept in a program's memory: what other processes of that program had of it "
        "before Quietus recorded it."
    ),
    "database_server_storage": "Deleted text that may linger in the database server's files and logs.",
    "database_storage": "Deleted text that may linger in the database's files, logs and indexes.",
    "server_logs": "The logs of the store's server.",
    # The ledger.
    "derived_memories": "Memories that were made from this person's data, and are held under other ids.",
    "lineage_lost_in_restore": (
        "Memories that were made from this person's data, if the record of that was lost "
        "when the ledger was restored from a backup."
    ),
    "retired_instances": "Copies of a store that its operator states are destroyed. Nobody read them.",
    # Mem0.
    "rows_without_a_user": "Memories that were saved under no person's id, such as an agent's own.",
    "raw_chat_turns": "The chat messages from which the memory was made.",
    "entities": "The names of people, places and things that the store took from the memories.",
    "request_log": "The server's list of the requests that it received, which may show this person's id.",
    "exports_of_many_users": "Exports that the store made of many people's memories at once.",
    "webhook_deliveries": "Whatever the store has sent to other systems through its webhooks.",
    "profile": "The profile that the store has built of this person.",
    "exports": "Exports that the store made of this person's memories.",
    "events": "The store's records of the calls that added or changed the memory.",
    # Zep.
    "graph_episodes_and_nodes": "The source texts and the names in the store's knowledge graph.",
    "sessions_without_a_user": "Conversations that were saved under no person's id.",
    "shared_graphs": "Knowledge graphs that are shared, and belong to no one person.",
    "clones_made_outside_quietus": "Copies of this person's knowledge graph that were made without Quietus.",
    "unrecorded_clones": "Copies of this person's knowledge graph that were made without Quietus.",
    "per_user_settings": "Instructions and other settings that the store keeps for this person.",
    "task_and_batch_records": "The store's records of its background tasks, and of bulk uploads that ended.",
    "batches_that_the_key_cannot_list": "Bulk uploads that Quietus's API key is not allowed to list.",
    "finished_batches": "The store's records of bulk uploads that have finished.",
    "user_groups": "The groups of users that the store keeps.",
    "agent_traces_and_skills": "The store's records of what agents did, and the skills that they learnt.",
    "debug_logs": "The logs that the store keeps for finding faults.",
}


def explained(name: str) -> str:
    """Return a sentence for a page. A name from the user's own adapter is only spelt out."""
    if name.startswith("store:"):
        return f'The store "{name.removeprefix("store:")}". It was not read: {_NO_SIGN}.'
    return _EXPLANATIONS.get(name) or f"{name[:1].upper()}{name[1:].replace('_', ' ')}."


def in_words(name: str) -> str:
    """Return a few words, for a list on one line."""
    if name.startswith("store:"):
        return f'the store "{name.removeprefix("store:")}" (it was not read)'
    return _WORDS.get(name, name.replace("_", " "))
