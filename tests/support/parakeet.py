"""A tiny, randomly initialized Parakeet TDT checkpoint."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import ParakeetEncoderConfig, ParakeetForTDT, ParakeetTDTConfig

TOKENS = ["<unk>", "\u2581a", "\u2581\u0434\u0430", "\u2581\u03c9", "b", "7", "."]
BLANK = len(TOKENS)


def save_tiny_parakeet(directory):
    """Write the checkpoint to `directory`, and return it as a transformers model."""
    torch.manual_seed(0)
    encoder = ParakeetEncoderConfig(
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
        num_hidden_layers=4,  # more than one part holds
        num_mel_bins=128,
        subsampling_conv_channels=8,
        attention_bias=False,
        convolution_bias=False,
        scale_input=False,
    )
    config = ParakeetTDTConfig(
        encoder_config=encoder,
        decoder_hidden_size=32,
        vocab_size=BLANK + 1,
        blank_token_id=BLANK,
        pad_token_id=0,
    )
    model = ParakeetForTDT(config).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(std=1 if "embedding" in name else tensor[0].numel() ** -0.5)
        elif name.endswith(("running_mean", "running_var")):
            tensor.uniform_(0.5, 1.5)
    model.save_pretrained(directory)
    vocabulary = {token: token_id for token_id, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(
        models.WordPiece(vocabulary, unk_token="<unk>", continuing_subword_prefix="")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(directory / "tokenizer.json"))
    return model
