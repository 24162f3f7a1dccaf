"""A connection to one of an index's SQLite files: its schema, transactions and errors."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from speechseq.errors import CorruptIndexError, IndexAccessError
from speechseq.filesystem.atomic import replace_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.index.layout import REPAIR_ADVICE
from speechseq.index.schema import Schema

APPLICATION_ID = int.from_bytes(b"spsq", "big")
TABLE_DEFINITION = re.compile(r"TABLE (IF NOT EXISTS )?(?P<name>\w+)")
BUSY_TIMEOUT_S = 600  # the longest wait for another process's transaction


@dataclass(frozen=True, kw_only=True)
class DatabaseSchema(Schema["Database"]):
    """The schema of an SQLite file, whose `user_version` is its version."""

    definitions: Sequence[str]  # what follows CREATE, for each object of the current version


class Database:
    """An SQLite connection in autocommit mode that raises `IndexAccessError` for any error."""

    def __init__(self, path: Path, schema: DatabaseSchema, *, create: bool = False) -> None:
        """Connect without migrating. With `create`, `path` must be new and gets the schema."""
        self.path, self._schema = path, schema
        with self._translate_errors():
            # `as_uri` would use the server of a Windows share as the host, which SQLite rejects.
            uri = f"file:{quote(bytes(path.resolve()), safe='')}?mode={'rwc' if create else 'rw'}"
            self._connection = sqlite3.connect(
                uri, uri=True, timeout=BUSY_TIMEOUT_S, isolation_level=None
            )
        self.execute("PRAGMA secure_delete = ON")  # overwrite deleted rows in the file
        if create:
            with self.transaction():
                self.create_objects(schema.definitions)
                self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {schema.version}")
        if (
            self.fetch_value("PRAGMA application_id") != APPLICATION_ID
            or self.version < schema.first_version
        ):
            raise CorruptIndexError(f"{path}: is damaged, or is not speechseq's; {REPAIR_ADVICE}")
        schema.check_version(path, self.version)

    @property
    def is_outdated(self) -> bool:
        return self.version < self._schema.version

    @property
    def version(self) -> int:
        return int(self.fetch_value("PRAGMA user_version"))

    @property
    def change_count(self) -> int:
        """The number of rows that this connection has inserted, updated or deleted."""
        return self._connection.total_changes

    def check_integrity(self) -> None:
        if self.fetch_value("PRAGMA integrity_check") != "ok":
            raise CorruptIndexError(f"{self.path}: is damaged; {REPAIR_ADVICE}")

    def create_objects(self, definitions: Sequence[str]) -> None:
        for definition in definitions:
            self.execute(f"CREATE {definition}")

    def migrate(self) -> None:
        """Apply the pending migrations in one transaction."""
        if self.is_outdated:
            with self.transaction("IMMEDIATE"):  # the version is read again, under the lock
                self._schema.migrate(self, self.version)
                self.execute(f"PRAGMA user_version = {self._schema.version}")

    def emulate_missing_tables(self) -> None:
        """Create each table that an outdated file lacks as an empty one, in memory."""
        self.execute("PRAGMA temp_store = MEMORY")
        existing_names = {name for (name,) in self.execute("SELECT name FROM sqlite_master")}
        for definition in self._schema.definitions:
            table = TABLE_DEFINITION.match(definition)
            if table and table["name"] not in existing_names:
                self.execute(f"CREATE TEMP {definition}")

    def reconnect(self) -> Database:
        """Return another connection to the file, for use in another thread."""
        return Database(self.path, self._schema)

    def close(self) -> None:
        self._connection.close()

    def copy_to(self, path: Path) -> None:
        """Atomically write a copy to `path`. Raise `CorruptIndexError` if the source is corrupt."""
        self.check_integrity()
        with (
            self._translate_errors(),
            replace_atomically(path) as temporary_path,
            closing(sqlite3.connect(temporary_path)) as destination,
        ):
            destination.execute("PRAGMA journal_mode = OFF")
            self._connection.backup(destination)

    def move_to_memory(self) -> None:
        """Continue on an in-memory copy, so that later changes do not reach the file."""
        with self._translate_errors(), closing(self._connection) as file_connection:
            self._connection = sqlite3.connect(":memory:", isolation_level=None)
            file_connection.backup(self._connection)

    @contextmanager
    def transaction(self, mode: str = "DEFERRED") -> Iterator[None]:
        """Run the block in a transaction, during which no other process can commit a change."""
        with self._translate_errors(), self._connection:
            self._connection.execute(f"BEGIN {mode}")
            yield

    def execute(self, query: str, *values: object) -> Sequence[Any]:
        """Run `query` with the parameters `values`, and return all result rows."""
        try:
            return self._connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._convert_error(error) from error

    def fetch_value(self, query: str, *values: object) -> Any:
        """Return the first column of the first result row, or None if there is no row."""
        return next((row[0] for row in self.execute(query, *values)), None)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._convert_error(error) from error

    def _convert_error(self, error: sqlite3.Error) -> IndexAccessError:
        if type(error) is sqlite3.DatabaseError:
            return CorruptIndexError(f"{self.path}: is damaged; {REPAIR_ADVICE}")
        return IndexAccessError(f"{self.path}: {error}")


def open_database(path: Path, schema: DatabaseSchema, *, read_only: bool = False) -> Database:
    """Open a file that has only gained tables since its first version.

    For writing, a missing file is created and an outdated one is migrated. With `read_only`, the
    file stays as it is, so it may be on a read-only disk.
    """
    if not read_only and not path_exists(path):
        with replace_atomically(path) as temporary_path:
            Database(temporary_path, schema, create=True).close()
    database = Database(path, schema)
    if read_only:
        if database.is_outdated:
            database.emulate_missing_tables()
        database.execute("PRAGMA query_only = ON")
    else:
        database.migrate()
    return database
