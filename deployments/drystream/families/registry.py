"""Every family. Of two that fit a model equally well, the earlier is chosen."""

from drystream.families.deepseek import DeepSeekV3, DeepSeekV31
from drystream.families.deepseek_dsml import DeepSeekV4, DeepSeekV32, DeepSeekV41
from drystream.families.family import Family
from drystream.families.gemma4 import Gemma4
from drystream.families.glm import Glm
from drystream.families.gpt_oss import GptOss
from drystream.families.llama3 import Llama3
from drystream.families.mistral import Mistral, MistralList
from drystream.families.qwen3 import Qwen3
from drystream.families.qwen3_5 import Qwen35

FAMILIES: dict[str, Family] = {
    family.key: family
    for family in (
        Gemma4(),
        Qwen3(),
        Qwen35(),
        GptOss(),
        Llama3(),
        MistralList(),
        Mistral(),
        Glm(),
        DeepSeekV4(),
        DeepSeekV41(),
        DeepSeekV32(),
        DeepSeekV31(),
        DeepSeekV3(),
    )
}
FAMILY_NAMES = sorted({family.name for family in FAMILIES.values()})
