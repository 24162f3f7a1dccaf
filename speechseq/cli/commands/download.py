"""`download`: fetch the pretrained models ahead of their first use."""

import click

lazy from speechseq.models.pretrained import download_models


@click.command("download")
@click.option("--all", "include_optional", is_flag=True, help="Include the model of --accurate.")
def download_pretrained(include_optional: bool) -> None:
    """Download the pretrained models now, so that every command then works offline.

    It fetches 1.4 GB, or 4.3 GB with --all, and verifies the files that are already there.

    Example: speechseq download --all
    """
    for name in download_models(include_optional=include_optional):
        click.echo(f"{name} is ready.", err=True)
