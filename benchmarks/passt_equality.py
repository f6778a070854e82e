"""Compare said's PaSST with the authors' package hear21passt, using the same random weights.

hear21passt needs a separate environment:

    python -m venv /tmp/passt
    /tmp/passt/bin/pip install torch==2.9.1 torchvision==0.24.1 'torchaudio==2.9.*' hear21passt==0.0.26 .
    /tmp/passt/bin/python benchmarks/passt_equality.py
"""

import contextlib
import io

import torch
from hear21passt.models.passt import get_model
from hear21passt.models.preprocess import AugmentMelSTFT

from said.model.class_encoders import PaSST

torch.manual_seed(0)
with contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
    # These are the arguments that hear21passt.base uses.
    reference_mel = AugmentMelSTFT(fmin_aug_range=10, fmax_aug_range=2000).eval()
    reference_model = get_model(arch="passt_s_swa_p16_128_ap476", pretrained=False).eval()
    for weight in reference_model.parameters():  # Perturb the biases and norms too, which are initialized to 0 and 1.
        weight += 0.02 * torch.randn_like(weight)
    model = PaSST().eval()
    model.load_published_weights(reference_model.state_dict())
    reference_tokens = []
    reference_model.norm.register_forward_hook(lambda module, inputs, tokens: reference_tokens.append(tokens))
    lines = []
    for duration_s in (2, 10):
        audio = 0.1 * torch.randn(1, 32000 * duration_s)
        reference_model(reference_mel(audio)[:, None])
        pairs = {
            "mel": (model.mel(audio), reference_mel(audio)),
            "tokens": (model.compute_tokens(model.mel(audio)), reference_tokens[-1]),
        }
        for name, (actual, expected) in pairs.items():
            torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
            difference, rms = (actual - expected).abs().max(), expected.square().mean().sqrt()
            lines.append(f"{duration_s} s, {name}: largest difference {difference:.1e}, RMS {rms:.2f}")
print(*lines, sep="\n")
