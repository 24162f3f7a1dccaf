"""The `speechseq` command."""

import io
import sys
from contextlib import suppress
from typing import Any

import click

from speechseq import __version__
from speechseq.cli.commands.demo import run_demo
from speechseq.cli.commands.discovery import adapt_model, discover_terms
from speechseq.cli.commands.download import download_pretrained
from speechseq.cli.commands.evaluate import evaluate
from speechseq.cli.commands.index import index_recordings, remove_recordings, show_info
from speechseq.cli.commands.plot import plot
from speechseq.cli.commands.run import run
from speechseq.cli.commands.search import search_index
from speechseq.cli.commands.serve import serve_index
from speechseq.cli.commands.tag import tag_inputs
from speechseq.cli.commands.train import train
from speechseq.cli.commands.transcribe import align_transcript, transcribe_recordings
from speechseq.errors import (
    STANDARD_OUTPUT,
    ChainError,
    InputError,
    OptionError,
    OutputConflictError,
    SpeechseqError,
)
from speechseq.progress import escape_unprintable


class ErrorHandlingGroup(click.Group):
    """Report expected errors without a traceback: exit code 2 for usage errors, otherwise 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OutputConflictError as error:
            raise click.UsageError(escape_unprintable(error)) from error
        except (ChainError, OptionError) as error:
            raise click.UsageError(str(error)) from error
        except BrokenPipeError:
            raise  # click exits without a message
        except OSError as error:
            if error.filename == STANDARD_OUTPUT:
                with suppress(OSError):  # or the flush at exit would report the error again
                    sys.stdout.close()
            reported_error = (
                InputError.from_os_error(error.filename, error)
                if isinstance(error.filename, str)
                else error
            )
            raise click.ClickException(escape_unprintable(reported_error)) from error
        except SpeechseqError as error:
            raise click.ClickException(escape_unprintable(error)) from error


@click.group(
    cls=ErrorHandlingGroup,
    commands=[
        index_recordings,
        search_index,
        serve_index,
        discover_terms,
        adapt_model,
        show_info,
        remove_recordings,
        transcribe_recordings,
        align_transcript,
        tag_inputs,
        run,
        plot,
        evaluate,
        train,
        download_pretrained,
        run_demo,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(__version__)
def main() -> None:
    """Search recordings by spoken example, and transcribe them, offline.

    Start with: speechseq demo
    """
    # On Windows, redirected output defaults to the ANSI code page and CRLF line endings.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
