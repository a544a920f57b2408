"""Open a checkpoint on a device."""

from contextlib import nullcontext
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import GELUTanh, NewGELUActivation

from factflow.errors import FactflowError, first_line
from factflow.models.device import choose_device
from factflow.models.model import LanguageModel
from factflow.models.packing import Pack, Tree
from factflow.models.placement import put_on
from factflow.models.products import LINEAR, FastForward

GRADIENT_ERROR = 0.25  # that bfloat16 may add. It is 0.02 on GPT-2, 0.04 on SmolLM2-135M and 16 on Pythia-160M


def load_tokenizer(source: str | Path) -> PreTrainedTokenizerBase:
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise FactflowError(f"cannot load the tokenizer of {source}: {first_line(error)}.") from error
    if not tokenizer.encode("a", add_special_tokens=False):  # what transformers builds from no files at all
        raise FactflowError(f"{source} holds no tokenizer. Save the model's tokenizer into that folder.")
    return tokenizer


def load_model(
    source: str | Path, device: str = "auto", precision: str | None = None, prompt_format: str = "plain"
) -> LanguageModel:
    place = choose_device(device)
    try:
        network, report = AutoModelForCausalLM.from_pretrained(
            source, dtype="auto", use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise FactflowError(f"cannot load the model {source}: {first_line(error)}.") from error
    if missing := report["missing_keys"]:  # transformers would fill them with random numbers
        raise FactflowError(f"the checkpoint {source} lacks weights, such as {min(missing)}. Use a complete one.")
    return adopt(network, load_tokenizer(source), place, precision, prompt_format)


def adopt(
    network: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    device: torch.device,
    precision: str | None = None,
    prompt_format: str = "plain",
) -> LanguageModel:
    """Take over a network: give it faster kernels, put it on the device and check that the fast path suits it."""
    for name, module in list(network.named_modules()):
        if isinstance(module, NewGELUActivation):
            network.set_submodule(name, GELUTanh())  # the same function, in one kernel instead of eight
        elif isinstance(module, LINEAR):
            module.forward = FastForward(module)  # type: ignore[method-assign]
    model = LanguageModel(put_on(network, device), tokenizer, precision, prompt_format)
    if not packing_holds(model):
        raise FactflowError(
            f"this {network.config.model_type} model gives other logits on packed rows than in its ordinary pass, so "
            "its architecture is not supported. Choose another model."
        )
    model.mixed = model.mixed and bfloat16_holds(model)
    return model


def release(network: PreTrainedModel) -> PreTrainedModel:
    """Give the linear maps of an adopted network their own products back."""
    for module in network.modules():
        if isinstance(module.forward, FastForward):
            del module.forward
    return network


@torch.no_grad()
def packing_holds(model: LanguageModel) -> bool:
    """Some architectures ignore given positions or masks, or scale their logits. Their results would be wrong."""
    row, tree = [1, 5, 6], Tree()
    tree.add([1, 2, 3, 4])
    nodes = tree.add(row)
    packed = model.logits(model.run(Pack.of([tree], model.device), torch.tensor(nodes, device=model.device)))
    ordinary = model.network(torch.tensor([row], device=model.device)).logits[0].to(packed)
    tolerance = 1e-3 if model.dtype == torch.float32 else 1e-1
    return bool((packed - ordinary).norm() <= tolerance * ordinary.norm())


def bfloat16_holds(model: LanguageModel) -> bool:
    """Where attention rests on small differences between huge numbers, rounding turns the gradients into noise."""
    tokens, tree = model.tokens.ordinary_text(), Tree()
    read = torch.tensor(tree.add(tokens[:-1]), device=model.device)
    pack = Pack.of([tree], model.device)
    gradients: list[torch.Tensor] = []
    hidden = model.block_output(0, pack).requires_grad_()
    for precision in (nullcontext(), model.fast()):
        with model.short_sequences(), precision:
            final = model.run_after(0, hidden, pack, read)
        loss = torch.nn.functional.cross_entropy(model.logits(final), read.new_tensor(tokens[1:]))
        gradients += torch.autograd.grad(loss, hidden)
    exact, rounded = gradients
    return bool((rounded - exact).norm() <= GRADIENT_ERROR * exact.norm())
