"""No data is sent, and no command needs the network once the models are downloaded."""

import speechseq
from speechseq.models.pretrained import download_models
from tests.support.audio import LIGHTHOUSE
from tests.support.monitoring import run_monitored


def test_audit_hook_blocks_and_logs_connection(tmp_path):
    result, attempts, _ = run_monitored(
        tmp_path, "-c", "import socket; socket.create_connection(('127.0.0.1', 9))"
    )
    assert attempts
    assert "allows no network" in result.stderr


def test_model_conversion_and_demo_use_no_network(tmp_path):
    list(download_models(include_optional=False))
    variables = {"HOME": tmp_path / "home", "SPEECHSEQ_CACHE": tmp_path / "cache"}
    result, attempts, imports = run_monitored(tmp_path, "-m", "speechseq", "demo", **variables)
    assert result.returncode == 0, result.stderr
    assert "Converting nvidia/parakeet-tdt-0.6b-v3" in result.stderr
    assert "synthetic" in result.stdout
    assert "no good match" in result.stdout
    assert "early in the morning" in result.stdout
    assert not attempts
    assert "openvino" in imports
    assert not [
        name
        for name in imports
        if "openvino_telemetry" in name or name.startswith("openvino.tools.ovc.")
    ]
    assert not (tmp_path / "home/intel").exists()


def test_search_imports_no_slow_packages(demo_index, tmp_path):
    result, attempts, imports = run_monitored(
        tmp_path, "-m", "speechseq", "search", LIGHTHOUSE, "-i", demo_index.folder
    )
    assert "harbour" in result.stdout
    assert not attempts
    assert not imports & {
        "torch",
        "numba",
        "scipy",
        "sklearn",
        "librosa",
        "huggingface_hub",
        "rich",
    }


def test_transcription_imports_neither_torch_nor_hub_client(tmp_path):
    speechseq.transcribe(LIGHTHOUSE)
    result, attempts, imports = run_monitored(
        tmp_path, "-m", "speechseq", "transcribe", LIGHTHOUSE, "--device", "cpu"
    )
    assert "lighthouse" in result.stdout.lower()
    assert not attempts
    assert not imports & {"torch", "huggingface_hub", "librosa", "sklearn"}


def test_missing_model_directory_is_not_requested_from_hub(tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("models/secret", "/no/such/folder", "secret"):
        result, attempts, _ = run_monitored(
            tmp_path, "-m", "speechseq", "transcribe", LIGHTHOUSE, "--model", name
        )
        assert "is not a directory that contains model.safetensors" in result.stderr
        assert not attempts


def test_offline_first_run_reports_that_network_is_required(tmp_path):
    variables = {
        "HF_HUB_CACHE": tmp_path / "hub",
        "SPEECHSEQ_CACHE": tmp_path / "cache",
        "HF_HUB_OFFLINE": "1",
    }
    result, _, _ = run_monitored(tmp_path, "-m", "speechseq", "index", LIGHTHOUSE, **variables)
    assert result.returncode == 1
    assert "the first run needs the network" in result.stderr
    assert "Traceback" not in result.stderr
