"""Store uploaded query clips. The newest `MAX_UPLOAD_COUNT` are kept until the server stops."""

import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from fastapi import HTTPException

from speechseq.audio.decoding.container import TELEPHONE_FORMATS
from speechseq.errors import name_os_errors

MAX_UPLOAD_COUNT = 20
CLIP_ID_PREFIX = "clip."  # a recording's id has no dot


@dataclass(frozen=True)
class Upload:
    id: str
    name: str
    path: Path


class UploadStore:
    def __init__(self, directory: Path) -> None:
        self._directory, self._uploads = directory, dict[str, Upload]()

    async def save_upload(self, name: str, chunks: AsyncIterator[bytes]) -> Upload:
        """Save `chunks` under a random name. Only a headerless format keeps its extension."""
        key, suffix = secrets.token_hex(16), Path(name).suffix.lower()
        path = self._directory / (key + suffix if suffix in TELEPHONE_FORMATS else key)
        upload = self._uploads[CLIP_ID_PREFIX + key] = Upload(CLIP_ID_PREFIX + key, name, path)
        for expired in [*self._uploads.values()][:-MAX_UPLOAD_COUNT]:
            self.delete_upload(expired)
        try:
            with name_os_errors(path), path.open("wb") as file:
                async for chunk in chunks:
                    file.write(chunk)
        except BaseException:
            self.delete_upload(upload)
            raise
        return upload

    def get_upload(self, source_id: str) -> Upload | None:
        """Return the upload, or None for a recording ID. Raises HTTP 404 for an unknown clip ID."""
        if (upload := self._uploads.get(source_id)) or not source_id.startswith(CLIP_ID_PREFIX):
            return upload
        raise HTTPException(404, "the server no longer has this clip; record or drop it again")

    def delete_upload(self, upload: Upload) -> None:
        self._uploads.pop(upload.id, None)
        upload.path.unlink(missing_ok=True)
