"""Every family. Of two that fit a model equally well, the earlier is chosen."""

from drystream.families.family import Family
from drystream.families.models.deepseek import DeepSeekV3, DeepSeekV31
from drystream.families.models.deepseek_dsml import DeepSeekV4, DeepSeekV32, DeepSeekV41
from drystream.families.models.gemma4 import Gemma4
from drystream.families.models.glm import Glm
from drystream.families.models.gpt_oss import GptOss
from drystream.families.models.llama3 import Llama3
from drystream.families.models.mistral import Mistral, MistralList
from drystream.families.models.qwen3 import Qwen3
from drystream.families.models.qwen3_5 import Qwen35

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
