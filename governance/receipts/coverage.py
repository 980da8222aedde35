"""The names in a receipt's `not_covered`, in words for people."""

_WORDS = {
    "rows_declared_to_expire": (
        "memories that the store no longer listed (its operator states that they expire by themselves)"
    ),
}


def in_words(name: str) -> str:
    if name.startswith("store:"):
        return f'the store "{name.removeprefix("store:")}" (it was not read)'
    return _WORDS.get(name, name.replace("_", " "))
