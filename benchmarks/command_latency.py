"""The latency of common tasks through each interface, on an index of several hours.

Usage: python benchmarks/command_latency.py SPEECH WORK
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import httpx
from corpora import COMMAND, print_table, time_call, time_command
from inputs import prepare_inputs

import speechseq
from speechseq import plots
from speechseq.cli.commands.demo import DEMO_DIRECTORY

PHRASE, QUERY_SPAN = "nothing", (400.0, 400.8)
QUERY_COUNT, LINE_COUNT = 100, 10_000


def prepare_index(
    speech_directory: Path, work_directory: Path
) -> tuple[dict[str, Path], speechseq.Index]:
    inputs = prepare_inputs(speech_directory, work_directory / "inputs")
    index = speechseq.Index(work_directory / "words")
    index.add(inputs["long.flac"], inputs["clips"])
    index.add(inputs["video.mp4"], transcribe=True)
    if not (work_directory / "tagger").exists():
        time_command(
            COMMAND,
            "train",
            "tagger",
            DEMO_DIRECTORY / "trips.templates",
            "-o",
            work_directory / "tagger",
        )
    (work_directory / "clip.txt").write_text(speechseq.transcribe(inputs["clip.flac"]).text)
    (work_directory / "lines.txt").write_text(
        "".join(f"leave Oslo on May {n}\n" for n in range(LINE_COUNT))
    )
    return inputs, index


def create_jobs(
    speech_directory: Path,
    work_directory: Path,
    inputs: dict,
    index: speechseq.Index,
    client: httpx.Client,
) -> dict[str, tuple]:
    """Map each task to its command arguments, Python API call and web API call, or None."""
    clip = inputs["clip.flac"]
    video = inputs["video.mp4"]
    tagger = speechseq.Tagger(work_directory / "tagger")
    queries = sorted((speech_directory / "read/queries").iterdir())[:QUERY_COUNT]
    index_option, image_path = ("-i", index.folder), work_directory / "picture.png"
    (video_entry,) = client.get("recordings", params={"named": video.name}).json()["recordings"]

    def post_search(**body: object) -> None:
        client.post("search", json=body)

    def upload_and_search(query: Path) -> None:
        response = client.post("clips", params={"name": query.name}, content=query.read_bytes())
        post_search(examples=[{"source": response.json()["id"]}])

    span = "--at", "-".join(map(str, QUERY_SPAN))
    return {
        "--help": (["--help"], None, None),
        "info": (["info", *index_option], index.info, lambda: client.get("index")),
        "index, unchanged clips": (
            ["index", inputs["clips"], *index_option],
            lambda: index.add(inputs["clips"]),
            None,
        ),
        "search, a clip": (
            ["search", queries[0], *index_option],
            lambda: index.search(queries[0]),
            lambda: upload_and_search(queries[0]),
        ),
        f"search, {QUERY_COUNT} clips": (
            ["search", *queries, *index_option],
            lambda: [index.search(query) for query in queries],
            lambda: [upload_and_search(query) for query in queries],
        ),
        "search, a span of the video": (
            ["search", video, *span, *index_option],
            lambda: index.search(video, at=QUERY_SPAN),
            lambda: post_search(examples=[{"source": video_entry["id"], "at": QUERY_SPAN}]),
        ),
        "search --text": (
            ["search", "--text", PHRASE, *index_option],
            lambda: index.search_text(PHRASE),
            lambda: post_search(text=PHRASE),
        ),
        "One minute of the video's audio": (
            None,
            None,
            lambda: client.get(f"sound/{video_entry['id']}", params={"start": 400, "end": 460}),
        ),
        "align, a clip": (
            ["align", clip, work_directory / "clip.txt"],
            lambda: speechseq.align(clip, work_directory / "clip.txt"),
            None,
        ),
        "tag, a clip": (
            ["tag", clip, "--model", work_directory / "tagger"],
            lambda: list(tagger.tag(clip)),
            None,
        ),
        f"tag, {LINE_COUNT:,} lines": (
            ["tag", work_directory / "lines.txt", "--model", work_directory / "tagger"],
            lambda: list(tagger.tag(work_directory / "lines.txt")),
            None,
        ),
        "terms": (["terms", *index_option], index.terms, None),
        "plot map": (
            ["plot", "map", *index_option, "-o", image_path, "--overwrite"],
            lambda: plots.save(plots.embedding_map(index), image_path),
            None,
        ),
    }


def measure_latency(call: Callable | None) -> str:
    """Format the median of three runs in seconds. A job of 8 s or more runs only once."""
    if not call:
        return ""
    first_s = time_call(call)
    return f"{median([first_s, time_call(call), time_call(call)]) if first_s < 8 else first_s:.2f}"


def main(speech_directory: Path, work_directory: Path) -> None:
    inputs, index = prepare_index(speech_directory, work_directory)
    command = [COMMAND, "serve", "-i", index.folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            hooks = {"response": [httpx.Response.raise_for_status]}
            address, _, token = server.stdout.readline().strip().partition("?token=")
            client = httpx.Client(
                base_url=f"{address}api/",
                headers={"Authorization": f"Bearer {token}"},
                event_hooks=hooks,
                timeout=60,
                trust_env=False,
            )
            rows = []
            jobs = create_jobs(speech_directory, work_directory, inputs, index, client)
            for name, (arguments, *calls) in jobs.items():
                run_command = partial(time_command, COMMAND, *arguments) if arguments else None
                rows.append([name, *map(measure_latency, [run_command, *calls])])
        finally:
            server.terminate()
    print_table(["Seconds", "Command", "Python API", "Web API"], rows)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
