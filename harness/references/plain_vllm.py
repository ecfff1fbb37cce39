"""Our processor in vLLM with nothing else of ours. It fails if vLLM was patched.

Arguments: a model's folder, the processor, the requests.
"""

import json
import os
import sys
from pathlib import Path
from types import FunctionType

os.environ.update(
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_HOST_IP="127.0.0.1",
    TORCH_COMPILE_DISABLE="1",
)

from vllm import LLM, SamplingParams

folder, processor, requests = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
llm = LLM(
    folder,
    logits_processors=[processor],
    dtype="float32",
    enforce_eager=True,
    max_num_seqs=4,
    max_num_batched_tokens=256,
)
params = [
    SamplingParams(
        **{
            key: value
            for key, value in request.items()
            if key not in ("prompt", "logit_bias") and "dry_" not in key
        },
        logit_bias={int(token): bias for token, bias in request["logit_bias"].items()},
        extra_args={
            key: value for key, value in request.items() if key.startswith("dry_")
        },
    )
    for request in requests
]
outputs = llm.generate(
    [{"prompt_token_ids": request["prompt"]} for request in requests], params
)
Path(folder, f"{processor}.json").write_text(
    json.dumps([list(output.outputs[0].token_ids) for output in outputs])
)

# The engine has run in this process, so any patch would show here.
modules = [each for name, each in sys.modules.items() if name.startswith("vllm")]
classes = [
    each
    for module in modules
    for each in vars(module).values()
    if isinstance(each, type)
]
patches = [
    name
    for owner in modules + classes
    for name, each in vars(owner).items()
    if type(each) is FunctionType and str(each.__module__).startswith("drystream")
]
assert patches == []
