import struct
import subprocess
import sys
import threading

import duckdb
import ichno
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask.distributed import Client, LocalCluster
from traces import EXAMPLE, START, one_class, packet, public, write, write_big


@pytest.mark.parametrize("case", [None, "tc-ros2", "tc-kernel-scp-src", "tc-mpi-gather"])
def test_every_cell_equals_its_events_field(case):
    trace = ichno.open(public(case) if case else EXAMPLE)
    rows = {}
    for event in trace:
        rows.setdefault(event.name, []).append(
            {**event.context, **event.fields, "time": event.time_ns}
        )
    tables = trace.tables()
    assert tables.keys() == rows.keys()
    for name, table in tables.items():
        frame = table.to_pandas().astype({"time": "int64"})
        for column in rows[name][0]:
            assert frame[column].tolist() == [row[column] for row in rows[name]], (name, column)
        assert pa.table(table) == pa.table(trace.table(name))


def test_types():
    table = pa.table(ichno.open(EXAMPLE).table("bench:sample"))
    assert table.schema.types == [
        pa.timestamp("ns", "UTC"),
        *[pa.uint32(), pa.int32(), pa.int32(), pa.string()],
        *[pa.float64(), pa.int32(), pa.string()],
    ]
    labels = ["IDLE", "RUNNING", "BLOCKED", "ERROR", "ERROR", "ERROR"]
    assert table["state_label"].to_pylist() == [labels[n] for n in table["state"].to_pylist()]
    batch = ichno.open(EXAMPLE).table("bench:batch", columns=["items", "time"])
    assert pl.DataFrame(batch).schema == {
        "items": pl.List(pl.UInt16),
        "time": pl.Datetime("ns", "UTC"),
    }
    with pytest.raises(ichno.Error, match="`items`"):
        ichno.open(EXAMPLE).table("bench:batch", columns=["itesm"])


def test_a_clock_without_an_epoch_gives_durations(tmp_path):
    table = ichno.open(one_class(tmp_path, "u8 time;", [b"\7"], tracer="other")).table("e")
    assert pa.table(table).schema.field("time").type == pa.duration("ns")
    assert table.to_pandas()["fields.time"].tolist() == [7]


def test_integers_stay_exact_beside_missing_values(tmp_path):
    big = 2**64 - 3
    events = [(0, START, struct.pack("<Q", big)), (1, START + 1, b"\1")]
    write(tmp_path, [("e", "u64 big;"), ("e", "u8 other;")], [[packet(0, 0, events)]])
    table = ichno.open(tmp_path).table("e")
    assert table.to_pandas()["big"].tolist() == [big, pd.NA]
    assert table.to_polars()["big"].to_list() == [big, None]


def test_duckdb_queries_a_table_again_and_again(big):
    counts = ichno.open(big).table("count")  # noqa: F841
    assert duckdb.sql("select count(*), sum(n) from counts").fetchall() == [
        (200_000, 19_999_900_000)
    ]
    query = "select max(a.n) from counts a join counts b on a.n = 2 * b.n where a.text = 's0'"
    assert duckdb.sql(query).fetchall() == [(199_990,)]


def test_damage_fails_a_stream(tmp_path):
    (write_big(tmp_path, 2) / "ch_0").open("ab").write(b"\xc1\x1f")
    with pytest.raises((pa.ArrowException, OSError), match="ch_0"):
        pa.table(ichno.open(tmp_path).table("count"))


@pytest.mark.parametrize(
    "work",
    ["list(t.events('never'))", "t.table('never').to_polars()", "pyarrow.table(t.table('never'))"],
)
def test_reading_lets_threads_run_and_yields_to_ctrl_c(endless, work):
    # The timer's thread can send the signal only if the reading one lets go of the GIL.
    script = f"""if 1:
        import ichno, os, pyarrow, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        t = ichno.open({str(endless)!r})
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        {work}"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False, timeout=60
    )
    assert "KeyboardInterrupt" in run.stderr.splitlines()[-1]


def test_threads_read_one_table_at_once(big):
    table, sums = ichno.open(big).table("count", ["n"]), []
    threads = [
        threading.Thread(target=lambda: sums.append(table.to_polars()["n"].sum())) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == [19_999_900_000] * 4


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", processes=True, **options) as cluster, Client(cluster):
        yield


def same_on_the_cluster(trace, name, size):
    frame = trace.to_dask(name, partition_bytes=size)
    pd.testing.assert_frame_equal(
        frame.compute().reset_index(drop=True), trace.table(name).to_pandas()
    )
    return frame.npartitions


def test_dask_gives_the_single_process_result(cluster, big):
    assert same_on_the_cluster(ichno.open(big), "count", 300_000) > 10
    assert (
        same_on_the_cluster(
            ichno.open(big, begin=START + 30_001, end=START + 90_000), "count", 300_000
        )
        > 2
    )
    same_on_the_cluster(ichno.open(EXAMPLE), "bench:batch", 1)


def test_dask_on_real_traces(cluster):
    assert same_on_the_cluster(ichno.open(public("tc-ros2")), "ros2:callback_start", 1) > 1
    with pytest.warns(ichno.LossWarning):
        assert same_on_the_cluster(ichno.open(public("discarded-events")), "demo:tick", 8192) > 3
