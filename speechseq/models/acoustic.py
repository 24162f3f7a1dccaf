"""The acoustic models: a BiLSTM over a frozen encoder, with a CTC head and an HMM head."""

from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.layers import Standardize
from speechseq.models.pretrained import FASTCONFORMER, RECOGNITION_ENCODER, EncoderSpec
from speechseq.text.units import LETTERS, STATE_COUNT

WIDTH = 512
UPSAMPLED_WIDTH = 256
LAYER_COUNT = 2
DROPOUT = 0.2
LSTM_GAIN = 4  # scales the LSTM's small outputs to the normalized residual connection


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class AcousticNetwork(nn.Module):
    """Residual BiLSTM layers with `letter_count` CTC outputs and `state_count` HMM outputs.

    Over Whisper's 40 ms features, the heads predict two frames at once, which halves the LSTMs'
    work. An 80 ms row of the FastConformer can hold four letters, so there the last BiLSTM runs on
    upsampled frames of 20 ms.
    """

    def __init__(
        self,
        encoder: EncoderSpec = RECOGNITION_ENCODER,
        letter_count: int = len(LETTERS),
        state_count: int = STATE_COUNT,
    ) -> None:
        super().__init__()
        self.letter_count, self.state_count = letter_count, state_count
        self.standardise = Standardize(encoder.feature_count)
        self.narrow = nn.Linear(encoder.feature_count, WIDTH)
        self.upsample: nn.Linear | None = None
        widths, frames_per_output = [WIDTH] * LAYER_COUNT, encoder.upsampling
        if encoder == FASTCONFORMER:
            self.upsample = nn.Linear(WIDTH, encoder.upsampling * UPSAMPLED_WIDTH)
            widths[-1], frames_per_output = UPSAMPLED_WIDTH, 1
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in [WIDTH, *widths])
        self.lstms = nn.ModuleList(
            nn.LSTM(width, width // 2, batch_first=True, bidirectional=True) for width in widths
        )
        self.dropout = nn.Dropout(DROPOUT)
        self.letters = nn.Linear(widths[-1], frames_per_output * letter_count)
        self.states = nn.Linear(widths[-1], frames_per_output * state_count)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, rows, features) to the log posteriors of letters and of HMM states.

        The outputs are (batch, frames, letter_count) and (batch, frames, state_count), at 20 ms.
        """
        return self.forward_standardized(self.standardise(features))

    def forward_standardized(self, standardized: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, for features that are already standardized."""
        batch_size = standardized.shape[0]
        hidden = self.norms[0](functional.gelu(self.narrow(standardized)))
        for lstm, norm in zip(self.lstms, list(self.norms)[1:], strict=True):
            if self.upsample and lstm is self.lstms[-1]:
                upsampled = functional.gelu(self.upsample(self.dropout(hidden)))
                hidden = upsampled.reshape(batch_size, -1, UPSAMPLED_WIDTH)
            hidden = norm(hidden + LSTM_GAIN * lstm(self.dropout(hidden))[0])
        hidden = self.dropout(hidden)
        letter_logits = self.letters(hidden).reshape(batch_size, -1, self.letter_count)
        state_logits = self.states(hidden).reshape(batch_size, -1, self.state_count)
        return letter_logits.log_softmax(dim=2), state_logits.log_softmax(dim=2)
