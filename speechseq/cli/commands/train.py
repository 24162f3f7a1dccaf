"""`train`: custom recognizers, taggers and language models, and the shipped weights' recipes."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from speechseq.cli import options
from speechseq.cli.commands.evaluate import print_metrics
from speechseq.cli.options import cell_options
from speechseq.cli.output_options import create_checked_policy, create_policy, overwrite_option
from speechseq.cli.reporting import format_count
from speechseq.models.config import (
    DEFAULT_ENCODER,
    CellName,
    RecurrentConfig,
    TaggerConfig,
)
from speechseq.models.pretrained import PARAKEET, RECOGNITION_ENCODER
lazy from speechseq.api.training import (
    calibrate_encoders,
    resolve_encoder,
    train_acoustic_model,
    train_search_model,
)
lazy from speechseq.formats.datasets import read_utterances
lazy from speechseq.text.alphabet import Alphabet
lazy from speechseq.training.custom_asr.recipe import RecognizerTrainingOptions, train_recognizer
lazy from speechseq.training.language_model import train_language_model
lazy from speechseq.training.tagger import recipe as tagger_recipe
lazy from speechseq.training.tagger.dataset import load_dataset
lazy from speechseq.training.trainer import configure_torch

COPIES_HELP = "Differently augmented copies of the clips."
LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,8}(-[A-Za-z0-9]{1,8})*")

weights_output_option = click.option(
    "-o", "--output", type=options.NEW_FILE, required=True, help="The safetensors file to write."
)


@click.group()
def train() -> None:
    """Train a custom recognizer, a tagger, a language model, or the shipped networks.

    An interrupted run resumes from its work directory. SPEECH is a directory of English clips with
    a text.tsv that has the columns path and text. A clip's name, up to the first hyphen, identifies
    its speaker.

    Example: speechseq train tagger trips.txt -o trips.safetensors
    """


@train.command("recognizer")
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path, exists=True))
@weights_output_option
@click.option(
    "--tier",
    "tiers",
    multiple=True,
    metavar="PATTERN",
    help="The tiers with the transcription, such as 'tx@*'. Repeatable.",
)
@click.option(
    "--media",
    type=options.EXISTING_DIRECTORY,
    help="A directory with the recordings that are not where their annotations say.",
)
@click.option(
    "--text",
    "texts",
    multiple=True,
    type=options.EXISTING_FILE,
    help="More text or a word list in the language, for the lexicon. Repeatable.",
)
@click.option(
    "--language", default="und", metavar="CODE", help="The language code for transcripts."
)
@click.option("--letters", default="", help="Punctuation that is part of words, such as ':.'.")
@click.option("--ignore", default="", help="Characters to drop, such as '-='.")
@click.option("--keep-case", is_flag=True, help="Distinguish uppercase from lowercase letters.")
@click.option("--steps", type=click.IntRange(1), show_default="by the amount of speech")
@click.option("--copies", type=click.IntRange(1, 20), default=2, help=COPIES_HELP)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
@click.option(
    "--work",
    type=options.DIRECTORY,
    show_default="beside the output, deleted at the end",
    help="A directory for features and checkpoints.",
)
@overwrite_option
@options.table_or_json
@options.threads
def run_recognizer_recipe(
    data: tuple[Path, ...],
    output: Path,
    tiers: tuple[str, ...],
    media: Path | None,
    letters: str,
    ignore: str,
    keep_case: bool,
    overwrite: bool,
    format_name: str,
    **training_options: Any,
) -> None:
    """Train a recognizer for any language and alphabet on your transcribed speech.

    DATA are ELAN and Praat files, directories of them, or manifests with path and text. It prints
    the error rates on held-out speech. After an interruption, the same command resumes.

    \b
    Example: speechseq train recognizer sessions/ --tier 'tx@*' --language ktz -o ktz.safetensors
             speechseq transcribe new/ --weights ktz.safetensors -o drafts -f eaf
    """
    policy = create_checked_policy(output, overwrite)
    if not LANGUAGE_CODE.fullmatch(training_options["language"]):
        raise click.BadParameter(
            f"expected a code such as ktz or qaa-x-north, got {training_options['language']!r}",
            param_hint="--language",
        )
    utterances = read_utterances(data, tiers, media)
    alphabet = Alphabet(extra_letters=letters, ignored=ignore, keeps_case=keep_case)
    with configure_torch(training_options["threads"]):
        metrics = train_recognizer(
            utterances, alphabet, output, RecognizerTrainingOptions(**training_options), policy
        )
        print_metrics(metrics, format_name)


def recipe_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the parameters that the recipes of the shipped weights share."""
    for parameter in (
        options.threads,
        overwrite_option,
        click.option(
            "--work",
            type=options.DIRECTORY,
            required=True,
            help="A directory for features and checkpoints.",
        ),
        click.argument("speech", type=options.EXISTING_DIRECTORY),
    ):
        command = parameter(command)
    return command


@train.command("search")
@recipe_options
@click.option(
    "--foreign",
    type=options.EXISTING_DIRECTORY,
    help="Clips in other languages, laid out as SPEECH is.",
)
@click.option("--steps", type=click.IntRange(1), default=1400)
@weights_output_option
@cell_options(RecurrentConfig.cell)
def run_search_recipe(
    speech: Path,
    work: Path,
    threads: int,
    foreign: Path | None,
    steps: int,
    output: Path,
    overwrite: bool,
    cell: CellName,
    depth: int,
    direction: str,
    clip: float,
) -> None:
    """Train the frame projection, the autoencoder, the quantizer and the score calibration.

    Example: speechseq train search speech/train --work work -o search.safetensors
    """
    policy = create_checked_policy(output, overwrite)
    config = RecurrentConfig(cell, depth, direction == "both")
    train_search_model(
        speech,
        foreign,
        work,
        output,
        policy,
        design=config,
        steps=steps,
        max_gradient_norm=clip,
        threads=threads,
    )


@train.command("acoustic")
@recipe_options
@click.option("--steps", type=click.IntRange(1), default=1200)
@click.option("--copies", type=click.IntRange(1), default=1, help=COPIES_HELP)
@click.option(
    "--model",
    type=click.Choice([PARAKEET.name, RECOGNITION_ENCODER.repository]),
    default=PARAKEET.name,
    help="The model whose encoder supplies the features.",
)
@weights_output_option
def run_acoustic_recipe(
    speech: Path, work: Path, output: Path, overwrite: bool, **settings: Any
) -> None:
    """Train the BiLSTM acoustic model, and tune its decoders' weights.

    Example: speechseq train acoustic speech/train --work work -o acoustic.safetensors
    """
    policy = create_checked_policy(output, overwrite)
    train_acoustic_model(speech, work, output, policy, **settings)


@train.command("ranges")
@recipe_options
@click.option(
    "-o",
    "--output",
    type=options.DIRECTORY,
    required=True,
    help="The directory for the two output files.",
)
def calibrate_ranges(speech: Path, work: Path, threads: int, output: Path, overwrite: bool) -> None:
    """Calibrate the activation ranges for the frozen encoders' 8-bit quantization.

    Example: speechseq train ranges speech/train --work work -o weights
    """
    calibrate_encoders(speech, work, output, create_policy(overwrite), threads)


@train.command("lm")
@click.argument("texts", nargs=-1, required=True, type=options.EXISTING_FILE)
@click.option("--order", type=click.IntRange(1, 6), default=3, help="The maximum n-gram order.")
@click.option(
    "-o", "--output", type=options.NEW_FILE, required=True, help="The ARPA file to write."
)
@overwrite_option
def estimate_language_model(
    texts: tuple[Path, ...], order: int, output: Path, overwrite: bool
) -> None:
    """Estimate an n-gram model from English text, for `transcribe --lm`.

    Example: speechseq train lm minutes.txt manuals.txt -o domain.arpa
    """
    with create_checked_policy(output, overwrite).stage_output(output) as temporary_path:
        sentence_count, word_count = train_language_model(texts, temporary_path, order)
    click.echo(f"Learned {word_count} words from {sentence_count} sentences.", err=True)


@train.command("tagger")
@click.argument("file", type=options.EXISTING_FILE)
@weights_output_option
@overwrite_option
@click.option(
    "--values", type=options.EXISTING_FILE, help="Slot values for the templates, as JSON."
)
@click.option(
    "--validation",
    type=options.EXISTING_FILE,
    show_default="a tenth of FILE, up to 400",
    help="Validation sentences, for early stopping.",
)
@click.option(
    "--small-talk/--no-small-talk",
    default=None,
    show_default="with slots or templates",
    help="Also learn to give English small talk no label.",
)
@click.option(
    "--encoder",
    metavar="NAME|DIR|none",
    default=DEFAULT_ENCODER,
    help="A pretrained BERT encoder. none uses only character n-grams, in any language.",
)
@click.option(
    "--loss",
    type=click.Choice(["crf", "svm"], case_sensitive=False),
    default="crf",
    help="Likelihood, or the structured SVM's margin.",
)
@cell_options(TaggerConfig.cell)
@click.option(
    "--hidden",
    type=click.IntRange(8, 1024),
    default=TaggerConfig.hidden_size,
    help="Hidden units per direction.",
)
@click.option("--steps", type=click.IntRange(1), show_default="by the amount of data")
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
@options.threads
def train_tagger(
    file: Path,
    output: Path,
    overwrite: bool,
    values: Path | None,
    validation: Path | None,
    small_talk: bool | None,
    encoder: str,
    loss: str,
    cell: CellName,
    depth: int,
    direction: str,
    hidden: int,
    clip: float,
    steps: int | None,
    seed: int,
    threads: int,
) -> None:
    """Train a model of slots and labels, for `tag`.

    FILE is CoNLL, a table with the columns text and label, or templates like those below. After
    an interruption, the same command resumes.

    \b
      [order]
      (can I get|I'd like) a {size} {drink} [please]
      size: small, medium, large
      drink: latte, iced coffee

    Example: speechseq train tagger orders.txt -o orders.safetensors
    """
    policy = create_checked_policy(output, overwrite)
    dataset = load_dataset(file, values, validation, small_talk, seed)
    label_count = sum(map(bool, dataset.labels))
    click.echo(
        f"Learning {format_count(label_count, 'label')} "
        f"and {format_count(len(dataset.value_counts), 'slot')} "
        f"from {format_count(len(dataset.training), 'sentence')}.",
        err=True,
    )
    config = TaggerConfig(cell, depth, direction == "both", hidden, resolve_encoder(encoder))
    prepared_data = tagger_recipe.prepare_data(dataset, config, threads)
    tagger_recipe.train_tagger(
        prepared_data,
        tagger_recipe.TaggerTrainingOptions(loss, steps, clip, seed),
        output,
        threads,
        policy,
    )
