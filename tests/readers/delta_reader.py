"""Answers the tests' requests about a lake: a line of JSON in, a line of JSON out.

`deltalake` reads the log, pyarrow the files, and DuckDB runs the SQL. Every request opens its tables anew.
"""

import faulthandler
import json
import re
import sys
from dataclasses import dataclass
from typing import Any

import duckdb
from deltalake import DeltaTable, write_deltalake

# `{songplays}` is that table's latest version, and `{songplays@7}` its version 7.
TABLE_IN_SQL = re.compile(r"\{(\w+)(?:@(\d+))?\}")
DEADLINE_SECONDS = 90


@dataclass
class Lake:
    tables_url: str
    storage_options: dict[str, str]

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """The rows of the last statement, with times as epoch milliseconds."""
        with connect() as database:
            rows = self.run(database, sql)
            columns = [
                f"epoch_ms(#{place})" if str(kind).startswith("TIMESTAMP") else f"#{place}"
                for place, kind in enumerate(rows.types, start=1)
            ]
            return rows.select(", ".join(columns)).fetchall()

    def describe(self, table: str, predicate: str | None) -> dict[str, Any]:
        """What the log says of a table. `files` leaves out those that it shows to have no row for `predicate`."""
        opened = self.open(table)
        protocol = opened.protocol()
        return {
            "version": opened.version(),
            "protocol": [protocol.min_reader_version, protocol.min_writer_version],
            "rows": opened.count(),
            "files": opened.file_uris(file_pruning_predicate=predicate),
        }

    def overwrite(self, table: str, sql: str) -> None:
        """Commits a query's rows in place of a table's, as another job would."""
        with connect() as database:
            rows = self.run(database, sql).to_arrow_table()
        write_deltalake(f"{self.tables_url}/{table}", rows, mode="overwrite", storage_options=self.storage_options)

    def run(self, database: duckdb.DuckDBPyConnection, sql: str) -> duckdb.DuckDBPyRelation:
        """Opens each table once, in the order in which `sql` first names them."""
        opened = {
            f"{table}_at_{version}": self.open(table, int(version) if version else None)
            for table, version in dict.fromkeys(TABLE_IN_SQL.findall(sql))
        }
        for name, table in opened.items():
            # Read whole: DuckDB holds Python's lock while it starts a lazy scan, which can deadlock.
            database.register(name, table.to_pyarrow_dataset().to_table())
        return database.sql(TABLE_IN_SQL.sub(r"\1_at_\2", sql))

    def open(self, table: str, version: int | None = None) -> DeltaTable:
        return DeltaTable(f"{self.tables_url}/{table}", version=version, storage_options=self.storage_options)


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    return database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def main() -> None:
    for line in sys.stdin.buffer:
        # A reader that hangs shows where and exits, which fails its test.
        faulthandler.dump_traceback_later(DEADLINE_SECONDS, exit=True)
        request = json.loads(line)
        try:
            method = getattr(Lake(**request["lake"]), request["method"])
            answer = {"Ok": method(**request["arguments"])}
        except Exception as error:  # noqa: BLE001 - Whatever a reader meets is for the test to judge.
            answer = {"Err": f"{type(error).__name__}: {error}"}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer, default=as_text), flush=True)


if __name__ == "__main__":
    main()
