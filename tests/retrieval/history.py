"""Random adds, policy changes, erasures and restarts, beside a plain record of what should be held."""

import random
from dataclasses import replace

from members import WORDS
from reticent.retrieval import Document, Index

GROUPS = ["public", "heart", "lung", "skin"]
CALLERS = [(), ("heart",), ("lung", "skin")]


class History:
    def __init__(self, folder, method, embedder, seed, **design):
        self.folder, self.method, self.embedder = folder, method, embedder
        self.random, self.documents, self.worlds = random.Random(seed), {}, 0
        self.design = design
        self.index = Index.create(folder / "index", folder / "state", method, embedder, **design)

    def words(self, *lengths):
        """Short texts repeat, so scores tie, and long ones are split."""
        return " ".join(self.random.choices(WORDS, k=self.random.choice(lengths)))

    def step(self):
        draw = self.random
        action = draw.choice(["add", "add", "add", "policy", "id", "subject", "restart", "other process"])
        if action == "restart":
            self.index.close()
            self.index = self.open()
        elif action == "policy":
            chosen = draw.sample(list(self.documents.values()), min(5, len(self.documents)))
            self.add(self.index, [replace(one, readers=self.readers()) for one in chosen])
        elif action in ("id", "subject"):
            name = f"d{draw.randrange(80)}" if action == "id" else f"p{draw.randrange(12)}"
            self.index.erase(action, name)
            self.documents = {id: one for id, one in self.documents.items() if getattr(one, action) != name}
        else:
            new = [
                Document(
                    f"d{n}",
                    self.words(1, 1, 2, 9, 9, 230),
                    self.readers(),
                    subject=f"p{draw.randrange(12)}",
                    metadata={"ward": "ab"[n % 2]},
                )
                for n in draw.sample(range(80), 15)
            ]
            self.add(self.index if action == "add" else self.open(), new)

    def readers(self):
        return frozenset(self.random.sample(GROUPS, self.random.choice([1, 1, 2])))

    def add(self, index, documents):
        index.add(documents)
        self.documents |= {one.id: one for one in documents}

    def open(self):
        index = Index(self.folder / "index")
        index.use(self.embedder)
        return index

    def only_for(self, groups):
        """An index that only ever held what these groups may read, added in another order."""
        self.worlds += 1
        index = Index.create(
            self.folder / f"only{self.worlds}",
            self.folder / "state",
            self.method,
            self.embedder,
            **self.design,
        )
        readable = [one for one in self.documents.values() if one.readers & {"public", *groups}]
        index.add(self.random.sample(readable, len(readable)))
        return index
