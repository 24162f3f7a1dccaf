"""Export Parakeet from transformers to the float32 ONNX files that onnx-asr reads.

Usage: python benchmarks/export_onnx.py DIRECTORY

Two changes favor the peer: the graph has no padding masks, and its pointwise convolutions are
matrix products, for which ONNX Runtime has fast int8 kernels.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import nn
from transformers import ParakeetForTDT

from speechseq.models.pretrained import PARAKEET, SEGMENTATION


class Pointwise(nn.Module):
    def __init__(self, convolution: nn.Conv1d) -> None:
        super().__init__()
        self.weight = nn.Parameter(convolution.weight[..., 0].T.contiguous())

    def forward(self, states):
        return (states.transpose(1, 2) @ self.weight).transpose(1, 2)


class Encoder(nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector
        for layer in self.encoder.layers:
            layer.conv.pointwise_conv1 = Pointwise(layer.conv.pointwise_conv1)
            layer.conv.pointwise_conv2 = Pointwise(layer.conv.pointwise_conv2)

    def forward(self, audio_signal, length):
        states = self.encoder(audio_signal.transpose(1, 2)).last_hidden_state
        return self.projector(states).transpose(1, 2), (length + 7) // 8


class DecoderJoint(nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(self, encoded, targets, target_length, hidden, cell):
        output, (hidden, cell) = self.decoder.lstm(self.decoder.embedding(targets), (hidden, cell))
        logits = self.joint(self.decoder.decoder_projector(output), encoded.transpose(1, 2))
        return logits, target_length + 0, hidden, cell


def main(directory: Path) -> None:
    (directory / "float32").mkdir(parents=True, exist_ok=True)
    model = ParakeetForTDT.from_pretrained(
        PARAKEET.name, revision=PARAKEET.revision, dtype=torch.float32, attn_implementation="eager"
    )
    torch.onnx.export(
        Encoder(model).eval(),
        (torch.zeros(1, 128, 200), torch.tensor([200])),
        str(directory / "float32/encoder-model.onnx"),
        input_names=["audio_signal", "length"],
        output_names=["outputs", "encoded_lengths"],
        dynamic_axes={"audio_signal": {2: "frames"}, "outputs": {2: "rows"}},
        dynamo=False,
    )
    size, tokens = model.config.decoder_hidden_size, torch.ones(1, 1, dtype=torch.int32)
    states = torch.zeros(2, model.config.num_decoder_layers, 1, size)
    torch.onnx.export(
        DecoderJoint(model).eval(),
        (torch.zeros(1, size, 1), tokens, tokens[0].clone(), *states),
        str(directory / "float32/decoder_joint-model.onnx"),
        input_names="encoder_outputs targets target_length input_states_1 input_states_2".split(),
        output_names=["outputs", "lengths", "output_states_1", "output_states_2"],
        dynamo=False,
    )
    tokenizer = Tokenizer.from_file(str(PARAKEET.fetch_file("tokenizer.json")))
    vocabulary = [*map(tokenizer.id_to_token, range(model.config.blank_token_id)), "<blk>"]
    lines = (f"{token} {token_id}\n" for token_id, token in enumerate(vocabulary))
    (directory / "vocab.txt").write_text("".join(lines), "utf-8")
    (directory / "config.json").write_text(json.dumps({"features_size": 128}))
    (directory / "vad").mkdir(exist_ok=True)
    shutil.copyfile(SEGMENTATION.fetch_file(), directory / "vad/model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
