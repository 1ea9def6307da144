"""What sets one family of encoders apart from another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Names:
    """What the checkpoint calls each part. A layer's parts follow its own name, which has `{}` for its number."""

    layer: str
    projections: tuple[str, ...]  # Query, key and value, or all three in one.
    attention_output: str
    attention_norm: str
    expansion: str
    contraction: str
    feed_forward_norm: str
    words: str = "embeddings.word_embeddings"
    embedding_norm: str = "embeddings.LayerNorm"


@dataclass(frozen=True)
class HeadSettings:
    """Pooling, dropout, a dense layer with its activation and norm, dropout, and the output. Most are optional."""

    output: str
    dropout: float = 0.0
    pooling: str | None = None  # "cls", "mean" or "pooler".
    early_dropout: float = 0.0
    dense: str | None = None
    dense_bias: bool = True
    activation: str = "linear"
    norm: str | None = None
    output_bias: bool = True


@dataclass(frozen=True)
class Settings:
    prefix: str  # Before the encoder's names, in a checkpoint with a head.
    class_name: str  # In transformers, less "Model" or "For...".
    names: Names
    heads: dict[str, HeadSettings]  # By what follows "For" in the class's name.
    vocabulary: int
    width: int
    layers: int
    attention_heads: int
    inner_width: int
    activation: str
    epsilon: float
    positions: int  # The longest row.
    embedding_dropout: float
    attention_dropout: float
    attention_output_dropout: float
    inner_dropout: float
    output_dropout: float
    pad_id: int  # Its rows of the tables don't train.
    token_types: int = 0
    has_position_table: bool = True
    pad_position: int | None = None  # RoBERTa's positions count on from the pad id, and skip pad tokens.
    relative_buckets: int = 0
    rotary_bases: tuple[float, ...] = ()  # For each layer.
    windows: tuple[int | None, ...] = ()  # For each layer, how far a token sees.
    norms_first: bool = False
    is_gated: bool = False
    attention_bias: bool = True
    feed_forward_bias: bool = True
    norm_bias: bool = True
    can_have_pooler: bool = True
