"""Every family. Of two that fit a model equally well, the earlier is chosen."""

from collections.abc import Collection

from drystream.families.common.marked_family import MarkedFamily
from drystream.families.family import THINK_TAGS, Family
from drystream.families.models import deepseek, glm, kimi, minimax, mistral, qwen
from drystream.families.models.gemma4 import GEMMA4
from drystream.families.models.gpt_oss import GPT_OSS
from drystream.families.models.llama3 import LLAMA3

ONLY_THINKING = MarkedFamily(
    name="think",
    template_signs=(THINK_TAGS.open,),
    markers={},
    thoughts=THINK_TAGS,
    vllm_reasoning_parsers=(
        "deepseek_r1",
        "deepseek_v3",
        "holo2",
        "olmo3",
        "step3",
        "step3p5",
        "step5",
    ),
)
"""For a model such as OLMo, whose calls fit no family."""


def families(added_tokens: Collection[str] = ()) -> list[Family]:
    return [
        GEMMA4,
        qwen.QWEN3,
        qwen.QWEN3_5,
        qwen.QWEN4,
        qwen.MIMO,
        qwen.SEED_OSS,
        GPT_OSS,
        LLAMA3,
        mistral.MISTRAL_LIST,
        mistral.MISTRAL,
        mistral.NEMOTRON,
        glm.GLM,
        glm.hunyuan(added_tokens),
        deepseek.V4,
        deepseek.V4_1,
        deepseek.V3_2,
        deepseek.V3_1,
        deepseek.V3,
        kimi.K2,
        kimi.K3,
        minimax.M2,
        minimax.M3,
        ONLY_THINKING,
    ]


FAMILY_NAMES = sorted({family.name for family in families()})
