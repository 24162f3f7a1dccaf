import csv
import errno
import io
import os
import shutil
import wave
import zipfile
from base64 import urlsafe_b64encode
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from scipy.signal import correlate
from starlette.websockets import WebSocket, WebSocketDisconnect

import speechseq
from speechseq.audio.decoding.reader import read_span
from speechseq.core.timing import Span, to_seconds
from speechseq.errors import OptionError
from speechseq.web import security
from speechseq.web.app import create_app
from speechseq.web.index_workers import IndexWorkers
from speechseq.web.security import AccessPolicy
from speechseq.web.services.transcripts import split_timed_words
from speechseq.web.services.uploads import MAX_UPLOAD_COUNT
from tests.support.audio import (
    DEMO,
    DEMO_NAMES,
    LIGHTHOUSE,
    load_speech,
    make_noise,
    save_audio,
    stack_channels,
)
from tests.support.web import (
    LIGHTHOUSE_SPANS,
    MARKUP,
    NON_UTF8_NAME,
    STORM_S,
    make_archive,
    make_segment,
)

TOKEN = "a-token-for-the-tests"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
BASE_URL = "http://127.0.0.1:8765"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return make_archive(tmp_path_factory.mktemp("archive"))


@pytest.fixture(scope="module")
def create_client(tmp_path_factory):
    """An in-process client factory. A client's `temporary_directory` holds the server's uploads."""
    workers_by_index = {}
    with ExitStack() as stack:

        def create_test_client(index, access=None):
            if index not in workers_by_index:
                workers_by_index[index] = stack.enter_context(closing(IndexWorkers(index.folder)))
            temporary_directory = tmp_path_factory.mktemp("scratch")
            app = create_app(
                workers_by_index[index], access or AccessPolicy(token=TOKEN), temporary_directory
            )
            client = stack.enter_context(TestClient(app, BASE_URL, headers=AUTHORIZATION))
            client.temporary_directory = temporary_directory
            return client

        yield create_test_client


@pytest.fixture
def client(create_client, archive):
    return create_client(archive)


def parse_response(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def get_recording_id(client, path_filter):
    (recording,) = parse_response(client.get("/api/recordings", params={"named": path_filter}))[
        "recordings"
    ]
    return recording["id"]


def upload_clip(client, path=LIGHTHOUSE, status=201):
    response = client.post("/api/clips", params={"name": path.name}, content=path.read_bytes())
    return parse_response(response, status)


def post_search(client, status=200, **body):
    return parse_response(client.post("/api/search", json=body), status)


def put_mark(client, term, hit, is_right):
    span = {name: hit[name] for name in ("channel", "start", "end")}
    marking = {"term": term, "recording": hit["recording"]["id"], "is_right": is_right, **span}
    parse_response(client.put("/api/marks", json=marking), 204)


def fetch_samples(client, source, start, end, **options):
    response = client.get(f"/api/sound/{source}", params={"start": start, "end": end, **options})
    assert response.status_code == 200, response.text
    with wave.open(io.BytesIO(response.content)) as file:
        interleaved = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        return (
            interleaved.reshape(-1, file.getnchannels()).T
            / 32767
            * float(response.headers["X-Peak"])
        )


def get_recording_names(hits):
    return [hit["recording"]["name"] for hit in hits]


def test_search_by_clip_or_span_matches_index_search(client, archive):
    span, harbour = LIGHTHOUSE_SPANS["harbour"], archive.folder.parent / "corpus/harbour.opus"
    for example, expected in [
        ({"source": upload_clip(client)["id"]}, archive.search(LIGHTHOUSE, top=3)),
        (
            {"source": get_recording_id(client, "harbour"), "at": span},
            archive.search(harbour, at=span, top=3),
        ),
    ]:
        hits = post_search(client, examples=[example], top=3)["hits"]
        assert [h["start"] for h in hits] == pytest.approx([h.start for h in expected], abs=0.05)
        assert [h["score"] for h in hits] == pytest.approx([h.score for h in expected], abs=0.02)
        assert set(get_recording_names(hits)) == {
            "harbour.opus",
            "long.mka",
            f"caf\\udce9 {MARKUP}.opus",
        }


def test_text_search_and_transcript_range_query(client):
    top_hit = post_search(client, text="kept the LIGHTHOUSE")["hits"][0]
    assert (top_hit["recording"]["name"], top_hit["found_by"]) == ("harbour.opus", "text")
    path = f"/api/recordings/{top_hit['recording']['id']}/transcript"
    (line,) = parse_response(client.get(path, params={"start": 2, "end": 2.1}))
    assert line["words"] == [["lighthouse", 1.8, 2.45]]
    assert (
        parse_response(client.get(f"/api/recordings/{get_recording_id(client, 'call')}/transcript"))
        == []
    )


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("“Go, go!” she said", "Go go she said", ["“Go, ", "go!” ", "she ", "said"]),
        ("我们去北京。", "我们 去 北京", ["我们", "去", "北京。"]),
        ("a translation", "", ["a translation"]),
    ],
)
def test_split_timed_words_preserves_all_text(text, words, expected):
    segment = speechseq.Segment(0, 4, 0, "und", text, make_segment(words, 0, 4).words)
    assert [word_text for word_text, *_ in split_timed_words(segment)] == expected


def test_audio_chunks_match_decoded_samples(client, archive):
    corpus, call_id = archive.folder.parent / "corpus", get_recording_id(client, "call")
    stereo = read_span(corpus / "call.wav", Span(1, 3))
    assert fetch_samples(client, call_id, 1, 3) == pytest.approx(stereo, abs=1e-4)
    assert fetch_samples(client, call_id, 1, 3, channel=1) == pytest.approx(stereo[1:], abs=1e-4)
    assert [
        c["channel"] for c in parse_response(client.get(f"/api/recordings/{call_id}"))["channels"]
    ] == [
        0,
        1,
    ]
    assert fetch_samples(client, get_recording_id(client, "caf"), 0, 1).any()
    long_id = get_recording_id(client, "long")
    assert not fetch_samples(client, long_id, 5000, 5015).any()
    assert fetch_samples(client, long_id, STORM_S + 1, STORM_S + 2).any()


@pytest.mark.parametrize(
    ("name", "codec", "rate", "copies"),
    [
        ("a.mp3", "libmp3lame", 16_000, 1),
        ("joined.mp3", "libmp3lame", 16_000, 2),
        ("a.opus", "libopus", 48_000, 1),
        ("joined.opus", "libopus", 48_000, 2),
        ("a.aac", "aac", 16_000, 1),
        ("a.ac3", "ac3", 48_000, 1),
        ("a.avi", "pcm_s16le", 16_000, 1),
        ("a.ts", "mp2", 48_000, 1),
        ("a.au", "pcm_mulaw", 8000, 1),
    ],
)
def test_seek_matches_sequential_decoding(tmp_path, name, codec, rate, copies):
    path = save_audio(
        tmp_path / name, np.concatenate([*map(load_speech, DEMO_NAMES[:3])]), codec, rate
    )
    path.write_bytes(path.read_bytes() * copies)
    (samples,) = read_span(path, Span(0, 60))
    for start in (9, 17 + 22 * (copies - 1)):
        (chunk,) = read_span(
            path, Span(start, start + 2), verified_duration_s=to_seconds(len(samples))
        )
        correlation = correlate(samples, chunk, "valid")[start * 16_000 - 8000 :][:16_000]
        # Concatenation adds the encoder delay.
        assert abs(correlation.argmax() - 8000) <= 160 * (copies - 1)
        assert correlation.max() > 0.9 * chunk @ chunk


def test_only_indexed_files_are_served(client, archive):
    unindexed_path = shutil.copyfile(LIGHTHOUSE, archive.folder.parent / "not-indexed.opus")
    source = urlsafe_b64encode(os.fsencode(unindexed_path)).decode().rstrip("=")
    for unknown in (source, "A", "clip.0"):
        parse_response(client.get(f"/api/sound/{unknown}?start=0&end=1"), 404)
        post_search(client, 404, examples=[{"source": unknown, "at": [0, 1]}])
    assert client.get("/static/%2e%2e/app.py").status_code == 404
    assert client.get("/docs").status_code == 404
    assert "/api/search" in parse_response(client.get("/openapi.json"))["paths"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "one of text, examples and from_marks"),
        ({"text": "?!"}, "from 1 to 64 words"),
        ({"text": "a", "top": 10**6}, "top"),
        ({"txet": "a"}, "txet"),
        ({"term": "nothing", "from_marks": True}, "marked right"),
        ({"examples": [{}]}, "`at` is required"),
        ({"examples": [{"at": [2, 1]}]}, "at must last more than 0 s"),
        ({"examples": [{"at": [500, 501]}]}, "harbour.opus: has no audio at 500 s"),
        ({"examples": [{"at": [1, 2], "channel": 3}]}, "harbour.opus at 0:01.00: has no channel"),
    ],
)
def test_invalid_search_error_names_cause(client, body, cause):
    examples = [
        e | {"source": get_recording_id(client, "harbour")} for e in body.get("examples", [])
    ]
    assert cause in post_search(client, 422, **body | {"examples": examples})["detail"]


def test_uploads_are_limited_and_invalid_ones_deleted(client, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("no sound")
    assert "notes.txt: not an audio" in upload_clip(client, tmp_path / "notes.txt", 422)["detail"]
    assert (
        "over 60 s"
        in upload_clip(client, save_audio(tmp_path / "a.wav", make_noise(62)), 422)["detail"]
    )
    with monkeypatch.context() as patch:
        patch.setattr(security, "MAX_UPLOAD_BYTES", 1000)
        for body in (bytes(1001), iter([bytes(600)] * 2)):  # the second has no Content-Length
            assert client.post("/api/clips", content=body).status_code == 413
    assert client.post("/api/search", json={"text": "a" * 300_000}).status_code == 413
    assert not any(client.temporary_directory.iterdir())
    silent = post_search(
        client,
        examples=[
            {"source": upload_clip(client, save_audio(tmp_path / "b.wav", make_noise(1)))["id"]}
        ],
    )
    assert (silent["hits"], silent["notes"]) == ([], ["b.wav: holds no speech"])
    for _ in range(MAX_UPLOAD_COUNT + 1):
        upload_clip(client)
    assert len([*client.temporary_directory.iterdir()]) == MAX_UPLOAD_COUNT


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8765", "Origin": "http://localhost:8765"}, 200),
        ({"Host": "[::1]:8765", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example:8765"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:8766"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
    ],
)
def test_foreign_origins_and_hosts_are_rejected(client, headers, status):
    response = client.get("/api/index", headers=headers)
    assert response.status_code == status
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_loopback_requires_token_and_browser_cookie_opens_only_static_files(client):
    assert (
        AccessPolicy.from_options("localhost").token != AccessPolicy.from_options("localhost").token
    )
    del client.headers["Authorization"]
    for path in ("/", "/static/main.js", "/api/index"):
        assert client.get(path).status_code == 401
    login = client.get(f"/?token={TOKEN}", headers={"Accept": "text/html"}, follow_redirects=False)
    assert login.headers["Location"] == f"/#token={TOKEN}"
    (cookie,) = client.cookies.values()
    assert TOKEN not in cookie
    assert client.get("/static/main.js").status_code == 200
    parse_response(client.get("/api/index"), 401)
    parse_response(client.get("/api/index", headers={"Authorization": f"Bearer {cookie}"}), 401)


def test_middleware_checks_websocket_connections():
    async def accept_connection(scope, receive, send):
        connection = WebSocket(scope, receive, send)
        await connection.accept()
        await connection.send_text("accepted")

    client, url = (
        TestClient(security.SecurityMiddleware(accept_connection, AccessPolicy(token=TOKEN))),
        "ws://127.0.0.1:8765/",
    )
    for headers in ({}, AUTHORIZATION | {"Origin": "http://other.example"}):
        with pytest.raises(WebSocketDisconnect), client.websocket_connect(url, headers=headers):
            pass
    with client.websocket_connect(url, headers=dict(AUTHORIZATION)) as connection:
        assert connection.receive_text() == "accepted"


def test_open_keeps_token_off_command_line(cli, archive, monkeypatch):
    launched = {}

    def record_launch(argument):
        launched[argument] = Path(argument).read_text(), Path(argument).stat().st_mode & 0o077

    monkeypatch.setattr("click.launch", record_launch)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    address = cli("serve", "-i", archive.folder, "--port", 0, "--open").stdout.strip()
    ((argument, (content, shared_permissions)),) = launched.items()
    assert address.partition("?token=")[2] not in argument
    assert f'url={address}"' in content
    assert not shared_permissions


def test_terms_are_renamed_merged_and_deleted(client):
    def rename_term(status, term, new_term, **options):
        parse_response(
            client.patch("/api/terms", json={"term": term, "new_term": new_term, **options}), status
        )

    first, second = post_search(client, examples=[{"source": upload_clip(client)["id"]}], top=2)[
        "hits"
    ]
    put_mark(client, "Credit card", first, True)
    put_mark(client, "debit", second, False)
    rename_term(404, "unknown", "other")
    rename_term(422, "debit", " ")
    rename_term(409, "debit", "credit card")
    rename_term(204, "debit", "credit card", merge=True)
    rename_term(204, "CREDIT CARD", "card")
    assert {"term": "card", "right": 1, "wrong": 1} in parse_response(client.get("/api/terms"))
    parse_response(client.delete("/api/terms", params={"term": "Card"}), 204)
    parse_response(client.delete("/api/terms", params={"term": "card"}), 404)


def test_clips_with_one_name_get_separate_terms_across_restarts(create_client, archive, tmp_path):
    first = save_audio(tmp_path / "a/clip.wav", load_speech("lighthouse", "queries"))
    second = save_audio(tmp_path / "b/clip.wav", load_speech("village", "queries"))
    client = create_client(archive)
    clip = upload_clip(client, first)
    assert (clip["term"], upload_clip(client, second)["term"]) == ("clip", "clip (2)")
    marking = {
        "recording": get_recording_id(client, "harbour"),
        "channel": 0,
        "start": 1.8,
        "end": 2.45,
    }
    marking |= {"term": "clip", "is_right": True, "clip_digest": clip["digest"]}
    parse_response(client.put("/api/marks", json=marking), 204)
    client = create_client(archive)
    assert [upload_clip(client, path)["term"] for path in (second, first)] == ["clip (2)", "clip"]
    result = post_search(client, examples=[{"source": clip["id"]}], term="clip", from_marks=True)
    assert get_recording_names(result["hits"])[0] == "harbour.opus"
    assert "no longer has this clip" in result["notes"][0]
    parse_response(client.delete("/api/terms?term=clip"), 204)


def test_non_loopback_server_requires_token_for_every_path(create_client, archive):
    policies = [
        AccessPolicy.from_options("0.0.0.0"),
        AccessPolicy.from_options("::"),
        AccessPolicy.from_options("::1", allowed_hosts=["a.test"]),
    ]
    assert len({access.token for access in policies} - {None}) == 3
    for token in ("", "short", "a token with spaces in it"):
        with pytest.raises(OptionError):
            AccessPolicy.from_options("0.0.0.0", token)
    client = create_client(archive, AccessPolicy.from_options("0.0.0.0", TOKEN, ["archive.test"]))
    for path in ("/", "/?token=wröng", "/api/index", "/openapi.json", "/static/main.js"):
        assert client.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
    for host, status in [("archive.test", 200), ("192.0.2.1:80", 200), ("other.example", 403)]:
        headers = {"Host": host, "Authorization": f"Bearer {TOKEN}"}
        parse_response(client.get("/api/index", headers=headers), status)
    del client.headers["Authorization"]
    assert client.get(f"/?token={TOKEN}").url == f"{BASE_URL}/"
    parse_response(client.get("/api/index"))


def test_accepted_hits_are_exported_in_every_format(client):
    term = f"=cmd {MARKUP}"
    hits = post_search(client, examples=[{"source": upload_clip(client)["id"]}], top=4)["hits"]
    parse_response(client.get("/api/export", params={"term": term}), 422)
    for hit, is_right in zip(hits, [True, True, True, False], strict=True):
        put_mark(client, term, hit, is_right)
    assert {"term": term, "right": 3, "wrong": 1} in parse_response(client.get("/api/terms"))

    def download_export(name):
        return client.get("/api/export", params={"term": term, "format": name}).content

    for name, delimiter in [("csv", ","), ("tsv", "\t")]:
        text = download_export(name).decode("utf-8-sig", "surrogateescape")
        rows = [*csv.DictReader(io.StringIO(text), delimiter=delimiter)]
        assert {row["query"] for row in rows} == {f"'{term}"}
        assert sorted(float(row["start"]) for row in rows) == sorted(h["start"] for h in hits[:3])
        assert NON_UTF8_NAME in {Path(row["path"]).name for row in rows}
    assert download_export("json").count(b"\n") == download_export("html").count(b"<audio") == 3
    assert MARKUP.encode() not in download_export("html")
    suffixes = {"eaf": ".eaf", "textgrid": ".TextGrid", "audacity": ".txt", "clips": ".wav"}
    for name, suffix in suffixes.items():
        files = zipfile.ZipFile(io.BytesIO(download_export(name))).namelist()
        assert [Path(file).suffix for file in files] == [suffix] * 3
    assert len([*client.temporary_directory.iterdir()]) == 1


def test_marks_rerank_hits_and_server_tracks_index_changes(create_client, tmp_path):
    corpus, index = tmp_path / "corpus", speechseq.Index(tmp_path / "index", threads=1)
    save_audio(corpus / "storm.wav", load_speech("storm"))
    save_audio(
        corpus / "copy.mp3",
        np.concatenate([make_noise(1.013), load_speech("storm") / 2]),
        "libmp3lame",
    )
    save_audio(corpus / "harbour.wav", load_speech("harbour"))
    index.add(corpus)
    client = create_client(index)
    body = {"examples": [{"source": upload_clip(client)["id"]}], "term": "word", "top": 5}
    assert "has no words" in post_search(client, 409, text="lighthouse")["detail"]
    hits_by_name = dict(
        zip(get_recording_names(hits := post_search(client, **body)["hits"][:3]), hits, strict=True)
    )
    put_mark(client, "word", hits_by_name["storm.wav"], False)
    put_mark(client, "word", hits_by_name["harbour.wav"], True)

    shutil.copyfile(DEMO / "corpus/letter.opus", corpus / "letter.opus")
    index.add(corpus, channels="separate")  # reindexes every file
    for feedback_body in (body, {"term": "word", "top": 5}):
        hits = post_search(client, **feedback_body, from_marks=True)["hits"]
        assert get_recording_names(hits[:2] + hits[-2:]) == [
            "harbour.wav",
            "letter.opus",
            "copy.mp3",
            "storm.wav",
        ]
        assert [hit["is_right"] for hit in hits] == [True, None, None, None, None, False]
        assert [hit["is_like_wrong"] for hit in hits] == [False] * 4 + [True, False]

    chunk_url = f"/api/sound/{get_recording_id(client, 'harbour')}?start=0&end=1"
    (corpus / "harbour.wav").rename(tmp_path / "away.wav")
    assert "unplugged" in parse_response(client.get(chunk_url), 409)["detail"]
    assert "unplugged" in post_search(client, **body, from_marks=True)["notes"][0]
    save_audio(corpus / "harbour.wav", load_speech("garden"))
    assert "has changed" in parse_response(client.get(chunk_url), 409)["detail"]
    assert "has changed" in parse_response(client.get("/api/export?format=clips"), 409)["detail"]
    assert "harbour.wav" in client.get("/api/export").text
    index.mark("other", index.search(LIGHTHOUSE, within="storm*")[0])
    clips = zipfile.ZipFile(io.BytesIO(client.get("/api/export?format=clips").content))
    assert len(clips.namelist()) == 2
    assert b"harbour.wav: has changed" in clips.read("left out.txt")
    index.remove(corpus / "harbour.wav")
    parse_response(client.get(chunk_url), 404)
    shutil.rmtree(index.folder)
    assert "no index here" in parse_response(client.get("/api/index"), 503)["detail"]


def test_mixed_index_serves_and_exports_downmix(create_client, tmp_path):
    call = save_audio(tmp_path / "call.wav", stack_channels(make_noise(1), load_speech("storm")))
    (index := speechseq.Index(tmp_path / "index", threads=1)).add(call, channels="mix")
    index.mark("word", speechseq.Hit(call, 0, 4.5, 5.2, 1))
    client, mix = create_client(index), read_span(call, Span(4.4, 5.3)).mean(0)
    assert fetch_samples(client, get_recording_id(client, "call"), 4.4, 5.3, channel=0)[
        0
    ] == pytest.approx(mix, abs=1e-4)
    clips = zipfile.ZipFile(io.BytesIO(client.get("/api/export?format=clips").content))
    with wave.open(clips.open(*clips.namelist())) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
    assert samples == pytest.approx(mix, abs=1e-4)


def test_serve_requires_index_and_valid_token(cli, tmp_path):
    assert "no index here" in cli("serve", "-i", tmp_path, "--port", 0, code=1).stderr
    assert "from 16 to 256" in cli("serve", "--token", "short", code=2).stderr


def test_identical_copies_have_words_and_speakers(create_client, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    for name in ("first", "second"):
        shutil.copyfile(DEMO / "corpus/harbour.opus", corpus / f"{name}.opus")
    (corpus / "first.vtt").write_text("WEBVTT\n\n00:00.400 --> 00:01.800\n<v Ana>My grandfather\n")
    index = speechseq.Index(tmp_path / "index", threads=1)
    index.add(corpus, transcripts=corpus)
    client = create_client(index)
    assert parse_response(client.get("/api/index"))["transcripts"] == index.info().n_with_words == 2
    (first_line,) = parse_response(
        client.get(f"/api/recordings/{get_recording_id(client, 'first')}/transcript")
    )
    assert (first_line["channel"], first_line["speaker"]) == (0, "Ana")


def test_upload_error_names_file_on_full_disk(client, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", lambda *_: FullFile())
    detail = parse_response(client.post("/api/clips", content=b"RIFF"), 503)["detail"]
    assert "No space left" in detail
    assert client.temporary_directory.name in detail
