"""Each family of networks, by the `model_type` in its config.json."""

from tensorpiece.common.types import Json
from tensorpiece.networks.blocks.base import Scope
from tensorpiece.networks.config import ConfigError
from tensorpiece.networks.families.albert import Albert
from tensorpiece.networks.families.bart import Bart
from tensorpiece.networks.families.bert import Bert
from tensorpiece.networks.families.deberta_v2 import DebertaV2
from tensorpiece.networks.families.distilbert import DistilBert
from tensorpiece.networks.families.electra import Electra
from tensorpiece.networks.families.gpt2 import GPT2
from tensorpiece.networks.families.llama import Llama, Mistral, Qwen2, Qwen3
from tensorpiece.networks.families.modernbert import ModernBert
from tensorpiece.networks.families.mpnet import MPNet
from tensorpiece.networks.families.roberta import Camembert, Roberta, XLMRoberta
from tensorpiece.networks.families.t5 import MT5, T5
from tensorpiece.networks.network import Network, Parts

FAMILIES: dict[str, type[Network]] = {
    "albert": Albert,
    "bart": Bart,
    "bert": Bert,
    "camembert": Camembert,
    "deberta-v2": DebertaV2,
    "distilbert": DistilBert,
    "electra": Electra,
    "gpt2": GPT2,
    "llama": Llama,
    "mistral": Mistral,
    "modernbert": ModernBert,
    "mpnet": MPNet,
    "mt5": MT5,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "roberta": Roberta,
    "t5": T5,
    "xlm-roberta": XLMRoberta,
}


def compose(scope: Scope, config: Json, parts: Parts, dropout: float | None = None) -> Network:
    """The network that a config.json describes, as yet without variables."""
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise ConfigError(
            f"tensorpiece has no network for model_type={model_type!r}. It has: {', '.join(FAMILIES)}. "
            "`Tokenizer` may still load the checkpoint's tokenizer."
        )
    family = FAMILIES[model_type]
    own_config = family.config_class.read(config, dropout)
    network = family(scope, own_config, parts)
    network.config = own_config
    return network
