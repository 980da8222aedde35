"""A receipt's names in words for people: what it does not cover, its kinds of data, and its reasons."""

from ..log.reports import InClear, KeyFate, ReasonCode, SealingReport

_IN_CLEAR = {
    InClear.NEVER: "The system “{}” only ever had this person's words encrypted.",
    InClear.UNKNOWN: "The system “{}” may once have had this person's words unencrypted, so its older "
    "backups and logs may too.",
    InClear.YES: "The system “{}” once had this person's words unencrypted, so its older backups and logs "
    "may still.",
}
_FINAL = "That is final: the root key {}, which could open older copies of the key, has been retired."
_NOT_FINAL = "That is final once the root key {} is retired. Until then it can open older copies of the key."
SEEN_AS_SPEAKER = "rows_under_actor_id"
SPEAKER_NOTICE = (
    "Rows of other users were seen with this id as their speaker, in `actor_id` or in a chat turn's `name`. "
    'None was deleted. If that is this person, set subject_fields=["actor_id"] and forget again'
)
_NO_SIGN = "there is no sign that this person was ever in it"
_WORDS = {
    SEEN_AS_SPEAKER: "other users' rows that were seen to have this id as their speaker",
    "rows_declared_to_expire": (
        "memories that the store no longer listed (its operator states that they expire by themselves)"
    ),
}

_EXPLANATIONS = {
    # Any store.
    "backups": "The systems' backups.",
    "llm_provider_logs": "Logs kept by the providers of the AI models to which the text was sent.",
    "mentions_in_other_subjects": "Mentions of this person in other people's memories.",
    "rows_declared_to_expire": (
        "Memories that the system no longer listed. Its operator states that they expire by themselves."
    ),
    "rows_beyond_the_listing": "Any copy of the memory that the system keeps and does not list.",
    "older_rows_in_forks": (
        "If the system is kept in a program's memory: what other processes of that program had of it "
        "before it was recorded."
    ),
    "database_server_storage": "Deleted text that may linger in the database server's files and logs.",
    "database_dead_rows": "Deleted records that the database keeps in its files until it rewrites them.",
    "database_write_ahead_log": (
        "Deleted text that may linger in the log of changes that the database keeps to recover from a crash."
    ),
    "database_query_log": "Deleted text that may linger in the database's log of slow or failed requests.",
    "database_index_files": (
        "Words and numbers made from the deleted text, which may linger in the database's search indexes."
    ),
    "database_snapshots": "Copies in the database's snapshots, and in the files of its standby servers.",
    "database_storage": "Deleted text that may linger in the database's files, logs and indexes.",
    "server_logs": "The logs of the system's server.",
    # The ledger.
    "derived_memories": "Memories that were made from this person's data, and are held under other ids.",
    "lineage_lost_in_restore": (
        "Memories that were made from this person's data, if the record of that was lost "
        "when the records were restored from a backup."
    ),
    "retired_instances": "Copies of a system that its operator states are destroyed. Nobody read them.",
    "ephemeral_instances": (
        "The history kept by programs that have stopped. Their operator states that it is destroyed "
        "when they stop, and this check did not read it."
    ),
    # A review of mentions.
    "other_wordings": "Records that speak of this person without any of the words that were searched for.",
    "deleted_rows_in_files": "What records that were deleted before this review have left in files.",
    "other_stores": "The issuer's other systems, which were left out of this review.",
    "other_data_of_its_people": "All else that is held about the people concerned. It was not to be erased.",
    # Mem0.
    "unrecorded_chat_turns": (
        "Chat messages of which there is no record that they belong here, and from which no memory was left."
    ),
    "rows_without_a_user": "Memories that were saved under no person's id, such as an agent's own.",
    "raw_chat_turns": "The chat messages from which the memory was made.",
    "entities": "The names of people, places and things that the system took from the memories.",
    "memory_metadata": "The labels that were saved with the memory, which a correction keeps.",
    "other_memories": "This person's other memories, which may say the same.",
    SEEN_AS_SPEAKER: (
        "Other users' records that name this id as their speaker. Some were seen, and none was erased: the "
        "system has not been told that a speaker's name is a person's id."
    ),
    "calls_before_subject_fields": (
        "What the system made of this person's words under another user before speakers and labels were "
        "recorded, where no record names this person any more."
    ),
    "replies_in_shared_conversations": (
        "What others, or the assistant, said in a shared conversation, and the memories made from that alone."
    ),
    "inferred_memories_kept": "Memories made from a shared conversation, which a review has kept.",
    "rows_sealed_under_another_key": (
        "Backups of this person's words that were filed under another user. They are encrypted with that "
        "user's key, which has not been destroyed."
    ),
    "request_log": "The server's list of the requests that it received, which may show this person's id.",
    "exports_of_many_users": "Exports that the system made of many people's memories at once.",
    "webhook_deliveries": "Whatever the system has sent to other systems through its webhooks.",
    "raw_messages": "The chat messages as they were sent, which the system keeps and offers no way to read.",
    "graph_entities": (
        "The names of people, places and things that the system took from the memories for its graph, "
        "which it offers no way to read."
    ),
    "profile_of_a_deleted_user": (
        "Any profile that the system keeps after this person's account is deleted. It can no longer be read."
    ),
    "events_no_longer_listed": "Activity records that the system keeps, and had already stopped listing.",
    "records_without_a_known_memory": (
        "The system's history and activity records that name no memory which was found or recorded."
    ),
    "profile": "The profile that the system has built of this person.",
    "exports": "Exports that the system made of this person's memories.",
    "events": "The system's records of the calls that added or changed the memory.",
    # Zep.
    "graph_episodes_and_nodes": "The source texts and the names in the system's knowledge graph.",
    "writes_later_than_settle_after": (
        "Anything that the system was sent earlier and saves unusually late. It did not say when it had "
        "finished, so a fixed time was allowed."
    ),
    "sessions_without_a_user": "Conversations that were saved under no person's id.",
    "shared_graphs": "Knowledge graphs that are shared, and belong to no one person.",
    "clones_made_outside_quietus": "Copies of this person's knowledge graph of which there is no record.",
    "unrecorded_clones": "Copies of this person's knowledge graph of which there is no record.",
    "per_user_settings": "Instructions and other settings that the system keeps for this person.",
    "task_and_batch_records": "The system's records of its background tasks, and of bulk uploads that ended.",
    "batches_that_the_key_cannot_list": "Bulk uploads that the check was not allowed to list.",
    "finished_batches": "The system's records of bulk uploads that have finished.",
    "user_groups": "The groups of users that the system keeps.",
    "agent_traces_and_skills": "The system's records of what agents did, and the skills that they learnt.",
    "unlisted_rows_that_came_back": (
        "Single records that were seen to be gone, if the system has since restored them without this "
        "person's account. A later check asks again for only a sample of them."
    ),
    "threads_left_by_earlier_deletes": (
        "Conversations that the system kept when this person's account was deleted, before any record of it."
    ),
    "episodes_hidden_by_content_policy": (
        "Source texts that the system hides because they broke a content policy, if it names them nowhere."
    ),
    "shared_nodes_and_facts": (
        "Names, summaries and facts that other source texts also support. They may repeat the erased text."
    ),
    "other_episodes": "The person's other source texts, and what was made from them with this as context.",
    "clones": "Copies that were made of this person's knowledge graph.",
    "debug_logs": "The logs that the system keeps for finding faults.",
}

_KINDS_OF_DATA = {
    "memories": "Saved memories",
    "inferred_memories": "Memories made from shared conversations, still to be reviewed",
    "unlisted_memories": "Memories that the system does not list",
    "merged_memories": "Memories that were merged into others",
    "history": "History of changes",
    "messages": "Chat messages",
    "entities": "Names of people, places and things",
    "entity": "The person's account",
    "user": "The person's account",
    "changed_memories": "Memories that were changed",
    "kept_content": "Copies that the issuer's own log had kept",
    "write_queue": "The database's list of recent changes",
    "file_bytes": "Traces left in files",
    "events": "Activity records",
    "threads": "Conversations",
    "sessions": "Conversations",
    "thread_summaries": "Summaries of conversations",
    "episodes": "Source texts",
    "nodes": "Names of people, places and things",
    "edges": "Facts",
    "hyperedges": "Facts about several things",
    "hidden_episodes": "Source texts that broke a content policy",
    "other_objects": "Other records with this id",
    "superseded_edges": "Facts that a later text replaced",
    "graphs": "Collections of facts",
    "clones": "Copies of the collection of facts",
    "batch_items": "Bulk uploads",
    "communities": "Summaries of related facts",
    "community_members": "Links between related facts",
    "sagas": "Series of source texts",
    "saga_episodes": "Links to series of source texts",
    "episode_order": "The order of source texts",
    "group_graph": "The person's own section of the database",
    "query_log": "The database's list of recent requests",
    "entity_summaries": "Summaries of people, places and things",
    "saga_summaries": "Summaries of series of source texts",
}

_UNFINISHED = "The work in this system takes longer, and was not finished yet."
_NO_ANSWER = "The system did not answer properly, so it could not be checked."
_NOT_READ = "Another copy of this system may hold data, and has not been checked."
_STILL_WRITING = "New data may have arrived while the check was made."
_NOT_SURELY_THEIRS = "The system has records that may be this person's, and they were left."
_REASONS: dict[str, str] = {
    ReasonCode.REMAINS: "Data was still found in the system.",
    ReasonCode.OUT_OF_REACH: "Some of the data can be reached only by whoever provides the system.",
    ReasonCode.FAILED: _NO_ANSWER,
    ReasonCode.NO_ANSWER: _NO_ANSWER,
    ReasonCode.STRANGE_ANSWER: _NO_ANSWER,
    ReasonCode.TIMED_OUT: "The system did not answer in time, so it could not be checked.",
    ReasonCode.UNFINISHED: _UNFINISHED,
    ReasonCode.RATE_LIMITED: _UNFINISHED,
    ReasonCode.UNSETTLED_WRITE: _STILL_WRITING,
    ReasonCode.WRITTEN_SINCE: _STILL_WRITING,
    ReasonCode.READMITTED: _STILL_WRITING,
    ReasonCode.NOT_READ: _NOT_READ,
    ReasonCode.FORKED: _NOT_READ,
    ReasonCode.OTHER_CLIENT: _NOT_READ,
    ReasonCode.NO_READ_BACK: "The system cannot be searched, so the deletion could not be checked.",
    ReasonCode.CANNOT_FILTER: "The system cannot be searched in that way, so nothing could be checked.",
    ReasonCode.UNKNOWN_FIELD: "Nothing in the system is filed in that way. The label may be misspelt.",
    ReasonCode.ORPHANS: _NOT_SURELY_THEIRS,
    ReasonCode.UNCLAIMED: _NOT_SURELY_THEIRS,
    ReasonCode.AWAITS_REVIEW: "Memories that were made from a shared conversation are still to be reviewed.",
    ReasonCode.HELD_FOR_ANOTHER: "Some of the data is part of records that must be kept for now.",
    ReasonCode.OTHER_ID: "Some of the data is held under another id, and was left.",
    ReasonCode.TURNS_HELD: "The chat messages must be kept for now, and may repeat what was removed.",
    ReasonCode.NEW_TEXT_MISSING: "The system no longer has the memory.",
    ReasonCode.UNREADABLE: "An encrypted record could not be opened.",
    ReasonCode.UNSCRUBBED_FILES: "The system's files may keep traces of the deleted data.",
}


def vocabulary() -> dict[str, dict[str, str]]:
    """Return the sentences for a receipt's names, for a page that is worded in the browser."""
    return {"not_covered": _EXPLANATIONS, "reasons": _REASONS}


def kind_of_data(copy_class: str) -> str:
    return _KINDS_OF_DATA.get(copy_class) or _spelt_out(copy_class)


def why_unconfirmed(reason: str) -> str:
    """Return a signed reason as a sentence for the person, who has no use for its remedy."""
    return _REASONS.get(reason.partition(":")[0], "The check could not show that all of the data is gone.")


def explained(name: str) -> str:
    """Return a sentence for a page. A name from the user's own adapter is only spelt out."""
    if name.startswith("store:"):
        return f'The store "{name.removeprefix("store:")}". It was not read: {_NO_SIGN}.'
    return _EXPLANATIONS.get(name) or f"{_spelt_out(name)}."


def in_words(name: str) -> str:
    """Return a few words, for a list on one line."""
    if name.startswith("store:"):
        return f'the store "{name.removeprefix("store:")}" (it was not read)'
    return _WORDS.get(name, name.replace("_", " "))


def _spelt_out(name: str) -> str:
    return f"{name[:1].upper()}{name[1:].replace('_', ' ')}"


def sealing_in_words(sealing: SealingReport) -> list[str]:
    """Return what a receipt says of sealing, as sentences."""
    sentences = [_IN_CLEAR[each.in_clear].format(each.name) for each in sealing.stores]
    if sealing.key is KeyFate.HELD:
        sentences.append("The key to this person's encrypted words has not been destroyed.")
    elif sealing.key is KeyFate.DESTROYED:
        sentences += [
            "The key to this person's encrypted words has been destroyed.",
            "A backup still holds the records' ids, times and labels, the lengths of the texts, and "
            "scrambled search data. From that, an expert could confirm a guess at what was said.",
            (_FINAL if sealing.final else _NOT_FINAL).format(sealing.root_key),
        ]
    return sentences
