"""`serve`: the web page and its HTTP API."""

from pathlib import Path

import click

from speechseq.cli import options
lazy from speechseq.web.security import AccessPolicy
lazy from speechseq.web.server import run_server


@click.command("serve")
@options.index
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, help="0 selects a free port.")
@click.option(
    "--token",
    envvar="SPEECHSEQ_TOKEN",
    show_envvar=True,
    show_default="a new one, in the printed address",
    help="The access token that every client must send.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Also accept this Host header, as behind a proxy.",
)
@click.option("--open", "opens_browser", is_flag=True, help="Open the page in your browser.")
def serve_index(
    index: Path,
    host: str,
    port: int,
    token: str | None,
    allowed_hosts: tuple[str, ...],
    opens_browser: bool,
) -> None:
    """Search, play and mark an index's recordings in a web page. Prints the page's address.

    Example: speechseq serve -i indexes/talks --open
    """
    access = AccessPolicy.from_options(host, token, allowed_hosts)

    def announce_address(address: str, redirect_file: Path) -> None:
        click.echo("Anyone with this address can hear the recordings.", err=True)
        click.echo(address)
        click.echo("Open it in a browser. Ctrl-C stops the server.", err=True)
        if opens_browser:
            click.launch(str(redirect_file))

    run_server(index, access, port, announce_address)
