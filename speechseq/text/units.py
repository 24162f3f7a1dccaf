"""The acoustic model's output units: graphemes for CTC, and phone states for the HMM."""

from collections.abc import Sequence

LETTERS = "_ 'abcdefghijklmnopqrstuvwxyz"
BLANK, SPACE = 0, 1

PHONES = tuple(
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W "
    "Y Z ZH".split()
)
SILENCE = 0
STATES_PER_PHONE = 2  # the first and the second half of the phone
WORD_POSITION_COUNT = 4  # internal, initial, final or singleton, to model word boundaries
STATE_COUNT = 1 + len(PHONES) * WORD_POSITION_COUNT * STATES_PER_PHONE
_PHONE_IDS = {phone: phone_id for phone_id, phone in enumerate(PHONES)}


def encode_letters(word: str) -> list[int]:
    """Return the CTC labels of `word`, followed by `SPACE`."""
    return [*(LETTERS.index(letter) for letter in word), SPACE]


def phones_to_states(phones: Sequence[str]) -> list[int]:
    """Return the HMM state sequence of one word's pronunciation."""
    states: list[int] = []
    for index, phone in enumerate(phones):
        position = (index == 0) + 2 * (index == len(phones) - 1)
        first_state = 1 + (_PHONE_IDS[phone] * WORD_POSITION_COUNT + position) * STATES_PER_PHONE
        states += range(first_state, first_state + STATES_PER_PHONE)
    return states


def states_to_phone_ids(states: Sequence[int]) -> list[int]:
    """Invert `phones_to_states`, and return indices into `PHONES`."""
    return [
        (state - 1) // (WORD_POSITION_COUNT * STATES_PER_PHONE)
        for state in states[::STATES_PER_PHONE]
    ]
