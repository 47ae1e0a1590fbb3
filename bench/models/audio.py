"""Speech recognition with its spectrogram, and vocoders: 1-d convolutions and recurrent layers."""

from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn
from transformers.audio_utils import mel_filter_bank
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from bench.models.convolutional import Residual
from bench.models.registry import model
from bench.workloads import FirstOutput, Workload, with_statistics

_RATE = 16000


class _LogMel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        filters = mel_filter_bank(201, 80, 0, _RATE / 2, _RATE, "slaney", "slaney")
        self.filters = nn.Buffer(torch.from_numpy(filters).float().T.contiguous())
        self.window = nn.Buffer(torch.hann_window(400))

    def forward(self, samples: Tensor) -> Tensor:
        spectrum = torch.stft(samples, 400, 160, window=self.window, return_complex=True)
        levels = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4


@model((0,))
def whisper_encoder() -> Workload:
    """Whisper-tiny's, from 10 s of samples."""
    encoder = WhisperEncoder(hf.WhisperConfig(max_source_positions=500))
    encoder.config.is_encoder_decoder = False
    return nn.Sequential(_LogMel(), FirstOutput(encoder)), (torch.randn(1, 10 * _RATE),)


@model((0, 1))
def wav2vec2() -> Workload:
    network = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(num_hidden_layers=4))
    return FirstOutput(network), (torch.randn(1, 3 * _RATE),)


@model((0, 1))
def hifigan() -> Workload:
    config = hf.SpeechT5HifiGanConfig(upsample_initial_channel=256, initializer_range=0.03)
    return hf.SpeechT5HifiGan(config), (torch.randn(1, 48, 80),)


@model((0, 1), held_out=True)
def conv_tasnet() -> Workload:
    """The encoder and the mask of a speech separator, with one stack of dilated blocks."""

    def block(dilation: int) -> nn.Module:
        depthwise = nn.Conv1d(512, 512, 3, padding=dilation, dilation=dilation, groups=512)
        first, second = ([nn.PReLU(), nn.GroupNorm(1, 512)] for _ in range(2))
        return Residual(nn.Conv1d(128, 512, 1), *first, depthwise, *second, nn.Conv1d(512, 128, 1))

    layers = nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 512, 16, 8), nn.ReLU(), nn.Conv1d(512, 128, 1)
    mask = *(block(2**i) for i in range(8)), nn.Conv1d(128, 512, 1), nn.Sigmoid()
    return nn.Sequential(*layers, *mask, nn.ConvTranspose1d(512, 1, 16, 8)), (
        torch.randn(1, _RATE),
    )


class _Recogniser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = _LogMel()
        self.front = nn.Sequential(
            *(nn.Conv2d(1, 32, (21, 11), 2, (10, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
            *(nn.Conv2d(32, 32, 11, (2, 1), 5), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
        )
        self.recurrent = nn.GRU(640, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 29)

    def forward(self, samples: Tensor) -> Any:
        frames = self.front(self.features(samples)[:, None]).flatten(1, 2).transpose(1, 2)
        return self.head(self.recurrent(frames)[0]).log_softmax(-1)


@model((0, 1), held_out=True)
def deep_speech() -> Workload:
    return with_statistics(_Recogniser(), torch.randn(1, 2 * _RATE))
