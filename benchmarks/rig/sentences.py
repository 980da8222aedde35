"""Made-up memories and questions, and the models that embed them."""

import re
import zlib

import numpy as np

_WORDS = {
    "who": "sister brother mother father neighbour manager daughter son cousin landlord partner dentist",
    "name": "Amara Boris Chen Dalia Emeka Farah Goran Hana Ivan Jonas Keiko Luis Mira Noor Oscar Priya",
    "city": "Berlin Lagos Lima Osaka Porto Cairo Oslo Denver Mumbai Quito Perth Krakow Hanoi Dublin Accra",
    "food": "peanuts shellfish ramen olives curry mangoes cheese lentils sushi dumplings garlic pancakes",
    "hobby": "chess pottery climbing knitting rowing birdwatching baking salsa archery gardening fencing",
    "ill": "asthma migraines diabetes insomnia eczema arthritis anxiety anaemia vertigo tinnitus",
    "job": "nurse welder teacher pilot accountant chef translator plumber lawyer librarian farmer",
    "thing": "bicycle laptop piano camera sofa van telescope fridge kayak watch printer tent",
    "pet": "cat dog parrot rabbit tortoise hamster pony ferret",
    "month": "January February March April May June July August September October November December",
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "language": "Spanish Korean Arabic Swahili Finnish Greek Hindi Polish",
    "number": "two three four five six seven eight nine ten twelve",
}
_MEMORIES = """My {who} {name} moved to {city} in {month}.
Stopped eating {food} in {month} because of {ill}.
Goes to a {hobby} class with {name} every {day}.
Worked as a {job} in {city} for {number} years.
Has a {pet} called {name} that steals {food}.
Is saving {number} hundred a month to buy a {thing} by {month}.
Sees a doctor in {city} about {ill} on {day}s.
Has been learning {language} for {number} months, to talk to {name}.
Lent a {thing} to my {who} in {month} and wants it back.
Prefers {food} for dinner on {day}, after {hobby}.
Booked {number} nights in {city} for a {hobby} festival.
Argued with my {who} about the {pet} last {day}.
Wants to retrain as a {job}, but {name} worries about the {ill}.
The {thing} broke on {day}, and {name} knows who can mend it.
Owes my {who} {number} thousand, which is due in {month}.
{name} is a {job} who speaks {language} and dislikes {food}.
Gave up {hobby} after {number} years and sold the {thing}.
Remind me to ring my {who} in {city} on {day} morning.
Was diagnosed with {ill} in {month}, and has told only {name}.
Met {name} at a wedding in {city}, where they served {food}."""
_QUESTIONS = """What do I know about {name} and {city}?
Can I eat {food} on {day}?
When did I last mention {hobby} or my {who}?
How has my {ill} been since {month}?
What happened to the {thing} in {month}?
Who works as a {job} in {city}?
Any plans with my {who} for {day}?
Does {name} get on with the {pet}?
Should I practise {language} before going to {city}?
{name} {food}"""


def memories(count, rng):
    return _distinct(_MEMORIES.splitlines(), count, rng)


def questions(count, rng):
    return _distinct(_QUESTIONS.splitlines(), count, rng)


def _distinct(forms, count, rng):
    found = {}
    for _ in range(count * 100):
        found[re.sub(r"{(\w+)}", lambda slot: rng.choice(_WORDS[slot[1]].split()), rng.choice(forms))] = None
        if len(found) == count:
            return rng.sample(list(found), count)
    raise SystemExit(f"No result: there are not {count:,} different sentences")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class MiniLM:
    """all-MiniLM-L6-v2, from the Hugging Face hub, on one thread."""

    def __init__(self):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options, name = onnxruntime.SessionOptions(), "Xenova/all-MiniLM-L6-v2"
        options.intra_op_num_threads = 1
        self._model = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"), options)
        tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()

    def __call__(self, text):
        ids = np.array([self._tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return unit(self._model.run(None, inputs)[0][0].mean(axis=0))


def word_sums(text):
    """A stand-in for the model that needs no download. Its vectors lean one way, to pass Mem0's threshold."""
    seeds = [zlib.crc32(each.encode()) for each in (text, *text.split())]
    return unit(sum(np.random.default_rng(seed).normal(0.2, size=384) for seed in seeds)).astype("float32")


class Embedder:
    """Mem0's embedder. It gives the vectors in `ready` without running the model, unless it `is_live`."""

    def __init__(self, model, ready, dimensions):
        self._model, self.dimensions, self.is_live = model, dimensions, False
        self._mixing = np.random.default_rng(0).normal(size=(384, dimensions)).astype("float32")
        self.ready = {text: self._widened(vector) for text, vector in ready.items()}

    def embed(self, text, memory_action=None):
        is_ready = not self.is_live and text in self.ready
        return (self.ready[text] if is_ready else self._widened(self._model(text))).tolist()

    def embed_batch(self, texts, memory_action=None):
        return [self.embed(text) for text in texts]

    def _widened(self, vector):
        """Without the tanh, the wider vectors would still span only 384 dimensions."""
        return vector if len(vector) == self.dimensions else unit(np.tanh(vector @ self._mixing))
