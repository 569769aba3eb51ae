import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
from traces import EXAMPLE, START, command, one_class, packet, write, write_big


def export(form, trace, folder, *options):
    return json.loads(
        command("export", "--to", form, "-o", folder, "--json", *options, trace).stdout
    )["files"]


def test_parquet_files_are_the_tables(tmp_path, package):
    files = export("parquet", EXAMPLE, tmp_path)
    tables = package.open(EXAMPLE).tables()
    assert [file["event"] for file in files] == [*tables, None]
    for file in files[:-1]:
        assert (
            pq.read_table(file["path"]).to_pydict() == pa.table(tables[file["event"]]).to_pydict()
        )
    assert pq.read_schema(files[0]["path"]).field("time").type == pa.timestamp("ns", "UTC")


def test_losses_lie_beside_the_tables(tmp_path):
    trace = write_big(tmp_path / "trace", 2, discarded=lambda number: 5 * number)
    export("parquet", trace, tmp_path / "out")
    losses = pq.read_table(tmp_path / "out/losses.parquet")
    assert losses["count"].to_pylist() == [5, 5]
    assert losses["end"].cast("int64").to_pylist() == [START + 3998, START + 3999]


def test_names_stay_in_the_folder(tmp_path):
    names = ["../../up", "/etc/x", "losses", "a:b", "a/b", "A_B", ".", "x" * 300]
    events = [(n, START + n, bytes([n])) for n in range(len(names))]
    trace = write(tmp_path / "trace", [(name, "u8 n;") for name in names], [[packet(0, 0, events)]])
    folder = tmp_path / "deep/out"
    files = export("csv", trace, folder)
    assert sorted(map(str, tmp_path.rglob("*.csv"))) == sorted(file["path"] for file in files)
    assert len(list(folder.iterdir())) == len(names) + 1
    for file in files[:-1]:
        with open(file["path"]) as text:
            assert [row["n"] for row in csv.DictReader(text)] == [str(names.index(file["event"]))]


def test_csv_has_exact_times_and_no_formulas(tmp_path):
    texts = ["=1+1", " @x", "-2", "\t=1", "'a", 'a,"b"\n=c']
    trace = one_class(tmp_path / "trace", "string s;", [text.encode() + b"\0" for text in texts])
    export("csv", trace, tmp_path / "out")
    with (tmp_path / "out/e.csv").open(newline="") as text:
        rows = list(csv.DictReader(text))
    assert [row["s"] for row in rows] == [f"'{text}" for text in texts[:-1]] + texts[-1:]
    assert rows[0]["time"] == "2024-05-01T13:45:40.098211969Z"


def test_a_folder_with_files_is_refused(tmp_path):
    (tmp_path / "losses.csv").write_text("mine")
    run = command("export", "--to", "csv", "-o", tmp_path, EXAMPLE, check=False)
    assert (run.returncode, "not empty" in run.stderr) == (1, True)
    assert (tmp_path / "losses.csv").read_text() == "mine"
