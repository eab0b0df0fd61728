"""How an embedding model turns a text into its one vector."""

from dataclasses import dataclass

from plait.errors import require, require_choice

ROLES = ("query", "document")
POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


@dataclass(frozen=True)
class SentenceRecipe:
    poolings: tuple[str, ...] = ("mean",)  # their results are joined
    unit_length: bool = True
    dimensions: int | None = None  # only the first so many are kept
    similarity: str = "cosine"
    query_prefix: str = ""
    document_prefix: str = ""
    default_prefix: str | None = None  # a published model's, for a text with no role
    lowercase: bool = False
    obstacle: str = ""  # what Plait cannot reproduce, if anything

    def __post_init__(self) -> None:
        object.__setattr__(self, "poolings", tuple(self.poolings))  # JSON gives a list

    def for_training(self) -> "SentenceRecipe":
        """What a new model inherits: whole vectors, whose products rank as this one's do."""
        is_dot = self.similarity == "dot" and not self.unit_length
        fallback = "" if self.query_prefix or self.document_prefix else self.default_prefix or ""
        return SentenceRecipe(
            tuple(name for name in self.poolings if name in POOLINGS) or ("mean",),
            unit_length=not is_dot,
            similarity="dot" if is_dot else "cosine",
            query_prefix=self.query_prefix or fallback,
            document_prefix=self.document_prefix or fallback,
            lowercase=self.lowercase,
        )

    def prefix(self, role: str | None) -> str:
        if role is not None:
            require_choice("role", role, ROLES)
            return self.query_prefix if role == "query" else self.document_prefix
        if self.default_prefix is not None:
            return self.default_prefix
        require(
            self.query_prefix == self.document_prefix,
            f"This model puts {self.query_prefix!r} before a query and {self.document_prefix!r} "
            "before a document. Say which these texts are, with --role query or --role document "
            '(in Python, role="query").',
        )
        return self.query_prefix

    def written(self, text: str, role: str | None) -> str:
        """A text as the tokenizer gets it."""
        return self.cased(self.prefix(role) + text)

    def cased(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def width(self, hidden_size: int) -> int:
        whole = hidden_size * len(self.poolings)
        return min(whole, self.dimensions or whole)
