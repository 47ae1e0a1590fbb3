"""Real text and photographs, from what is installed. Calibration never sees the held-out ones."""

from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

_LICENCES = Path("/usr/share/common-licenses")
# For calibration, and then held out. The topics are from Python's reference manual.
_TOPICS = ("specialnames", "compound", "types"), ("execmodel", "debugger")
_LICENCE_NAMES = ("GPL-3",), ("Apache-2.0", "Artistic")
_PHOTOGRAPHS = (
    "astronaut.png brick.png camera.png coffee.png grass.png hubble_deep_field.jpg ihc.png "
    "page.png",
    "chelsea.png coins.png motorcycle_left.png rocket.jpg",
)


def passages(tokenizer: Any, count: int, length: int, *, held_out: bool) -> list[torch.Tensor]:
    """Each is [1, length], with the tokenizer's special tokens. The texts take turns."""
    texts = [topics[name] for name in _TOPICS[held_out]]
    texts += [(_LICENCES / name).read_text() for name in _LICENCE_NAMES[held_out]]
    turns, made = -(-count // len(texts)), []
    for i in range(count):
        words = texts[i % len(texts)].split()
        start = (len(words) - length) * (i // len(texts)) // turns
        text = " ".join(words[start : start + length])
        made.append(tokenizer(text, truncation=True, max_length=length, return_tensors="pt"))
    return [x.input_ids for x in made]


def photographs(count: int, mean: Any, std: Any, *, held_out: bool) -> list[torch.Tensor]:
    """Random crops of scikit-image's, each normalised and [1, 3, 224, 224]."""
    from PIL import Image

    names, random = _PHOTOGRAPHS[held_out].split(), torch.Generator().manual_seed(0)
    made = []
    for i in range(count):
        with (resources.files("skimage.data") / names[i % len(names)]).open("rb") as file:
            image = Image.open(file).convert("RGB")
        share, across, down = torch.rand(3, generator=random).tolist()
        side = min(image.size) * (0.6 + 0.4 * share)
        left, top = (image.width - side) * across, (image.height - side) * down
        crop = image.resize((224, 224), box=(left, top, left + side, top + side))
        pixels = torch.frombuffer(bytearray(crop.tobytes()), dtype=torch.uint8).view(224, 224, 3)
        normalised = (pixels / 255 - torch.tensor(mean)) / torch.tensor(std)
        made.append(normalised.permute(2, 0, 1)[None].contiguous())
    return made
