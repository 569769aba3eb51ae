"""Scripts of the kinds that PostgreSQL's users write, on Debian's own server."""

import shutil
import subprocess

import pytest
from debian import unpacked
from guests import QUICK_KERNEL
from needs import IS_ROOT
from probing import shell

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
QUERIES = "select count(*) from pg_attribute\nselect 1 / 0\nselect count(*) from pg_attribute\n"


@pytest.fixture
def server(move_to, tmp_path):
    """The program, and a command line that answers the file `queries` as a single user."""
    package = unpacked("postgresql-15", "*/lib/postgresql/*", "*/share/postgresql/*")
    shutil.copytree(package / "usr", tmp_path / "usr", ignore=shutil.ignore_patterns("bitcode"))
    programs = tmp_path / "usr/lib/postgresql/15/bin"
    (programs.parent / "lib/llvmjit.so").unlink()
    # It refuses to run as root, and another user cannot enter the test's folder.
    as_other = ["unshare", "--map-user=1", "--map-group=1"] if IS_ROOT else []
    words = [programs / "initdb", "--no-sync", "--locale=C", "--wal-segsize=1", tmp_path / "data"]
    subprocess.run([*as_other, *words], check=True, capture_output=True)
    # The guest has no time zones.
    (tmp_path / "data/postgresql.conf").write_text("dynamic_shared_memory_type = mmap\n")
    (tmp_path / "queries").write_text(QUERIES)
    move_to(QUICK_KERNEL)
    folders = " ".join(map(str, [tmp_path, *tmp_path.parents]))
    shell(
        f"chmod a+x {folders}; chown -R 65534 data; mkdir -p /dev/shm /etc", tmp_path, timeout=600
    )
    shell("echo nobody:x:65534:65534::/:/bin/sh >> /etc/passwd", tmp_path)
    line = f"{' '.join(AS_NOBODY)} {programs}/postgres --single -D data postgres"
    return programs / "postgres", f"{line} < queries > answers"


@pytest.mark.slow
@pytest.mark.guest
def test_marks_and_the_kernels_reads_tell_what_each_query_read(server, tmp_path):
    program, line = server
    (tmp_path / "script").write_text("""global waits, blocks, aborts
      probe process(@1).mark("query__start") { delete waits; blocks = 0 }
      probe process(@1).mark("smgr__md__read__done") { blocks++ }
      probe process(@1).mark("transaction__abort") { aborts++ }
      probe vfs.read.return {
        if (execname() == "postgres" && bytes_read == 8192)
          waits <<< gettimeofday_ns() - @entry(gettimeofday_ns())
      }
      probe process(@1).mark("query__done") {
        printdln(" ", aborts, blocks, @count(waits), substr(user_string($arg1), 0, 15))
      }""")
    run = shell(f"$ICHNO stap script {program} -c 'sh -c \"{line}\"'", tmp_path, timeout=900)
    rows = [row.split(" ", 3) for row in run.stdout.splitlines()]
    assert len(rows) == 2, run.stderr
    [cold, cached] = rows
    assert int(cold[1]) == int(cold[2]) > 20
    assert (cold[0], cached) == ("0", ["1", "0", "0", "select count(*)"])
