"""What each example in Debian's `systemtap-doc` must print on Linux 6.1, or why it is refused.

A run names the chores of `programs/chores.c` that provoke its probes. A `Figure` has an amount that
those chores make known.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    chores: str
    # A regular expression, in which a space stands for any run of white space.
    expected: str
    # Shell words. `$INODE` is that of the file which the chores write.
    arguments: str = ""
    # The script's own file from which the output is read.
    file: str = ""


class Figure(Run):
    pass


def metrics(chores, expected):
    return Figure(f"{chores} 1.5", expected, file="__prometheus")


FUNCTION = "'kernel.function(\"%s\")'"
RUNS = {
    "general/alias_suffixes": Figure("calls", r"intervals for open -- .* count:27 "),
    "general/also_ran": metrics("children", r'usage_count\{path="/bin/true"\} 5\n'),
    "general/ansi_colors": Run("", r"\x1b\[1;47;37m Bold"),
    "general/ansi_colors2": Run("", r"\x1b\[7;47;37m Colors"),
    "general/callgraph": Run(
        "calls", r"->version_proc_show\n.*<-version_proc_show", FUNCTION % "version_proc_*"
    ),
    "general/eventcount": Figure(
        "calls", r"chores\(\d+\) 1000 \(\S+\) syscall.getppid", "-G period=0 syscall.getppid"
    ),
    "general/func_time_stats": Figure("calls", r"count:1000 ", "syscall.getppid"),
    "general/grapher": Run("terminal 0.3", r"pty \d+ ty\np\ne\nd\0"),
    "general/graphs": Run("spin", r"title \"cpu\"(.|\n)*\n(100|[5-9]\d)\n"),
    "general/helloworld": Run("", "hello world"),
    "general/measureinterval": Figure(
        "calls",
        r"id=\d+\n1000\n",
        "'gettimeofday_us()' 'tid()' @count syscall.getppid syscall.getppid.return",
    ),
    "general/para-callgraph": Run(
        "calls",
        r"->version_proc_show m=0xffff\w+ v=0x1\n.*<-version_proc_show return=0x0",
        FUNCTION % "version_proc_show",
    ),
    "general/para-callgraph-verbose": Run(
        "calls", r"->version_proc_show m=\{\.buf=", FUNCTION % "version_proc_show"
    ),
    "general/regex": Figure("calls", r'\A(opened "/no/such.tar.gz"\n){7}\Z', "such"),
    "general/sizeof": Figure("", "type list_head byte-size: 16", "list_head"),
    "general/socket-events": Run("stream", r"Socket \d connect, wait \d+ us, write 1024 bytes"),
    "general/stopwatches": Run("sleeps", r"in kernel-space [1-9]\d{5}us"),
    "general/varwatch": Run(
        "calls", r"chores\[\d+\] .*\n-100\n", FUNCTION % "do_sys_openat2" + " '$dfd'"
    ),
    "general/watchdog": Run("0.5", "pstack", "syscall.nanosleep syscall.nanosleep.return 50"),
    "interrupt/interrupts-by-dev": Run("terminal console 0.3", r"ttyS0 : \d+"),
    "interrupt/scf": Run("collapse", r"traces\[\d+,stap,\n.* : smp_call_function\+"),
    "io/deviceseeks": Figure("disk", r"Device: loop1\n(.|\n)* 16 \|@+ 24\n"),
    "io/disktop": Figure("files 5", r"chores loop0 W 262144\n.*chores loop0 R 131072\n"),
    "io/enospc": Run("full", r"ext4 \(7, 0\) - no space left"),
    "io/inodewatch": Figure(
        "files",
        r"\A(chores\(\d+\) vfs_write 0x700000/\d+\n){64}(.* vfs_read .*\n){32}\Z",
        "7 0 $INODE",
    ),
    "io/inodewatch2": Figure(
        "files", r"chores\(\d+\) notify_change 0x700000/\d+ 100640 0\n", "7 0 $INODE"
    ),
    "io/io_submit": Run("asynchronous", r"\d+: \S+ : schedule\+(.|\n)*io_submit"),
    "io/ioblktime": Figure("disk", r"loop1 R \d+ 25 \d+\n loop1 W \d+ 10 "),
    "io/iodevstats": Figure("files", r"chores 7, 0 32 128 4096 64 256 4096\n"),
    "io/iostats": Figure("files", r"chores 1 33 128 \d+ 64 256 4096\n"),
    "io/iotime": Figure("files", r'access "/mnt/data" read: 131072 write: 262144'),
    "io/iotop": Figure("files 5", r"chores 1\d\d 256\n"),
    "io/mbrwatch": Run(
        "disk", r"device loop1 sector 0 read, process chores\[\d+\]\n.*submit_bio_noacct"
    ),
    "io/slowvfs": Run("files", r"chores\[\d+\] \d+ /mnt/data\n", "-G sloth=0"),
    "io/switchfile": Run("1.2", "Begin logging\nlog data\n(log data\n)*End logging"),
    "io/traceaio": Figure(
        "asynchronous", r"iocb\[ 0\]=\w+, fd=3, opcode=1, offset=0, nbytes=12288,"
    ),
    "io/traceio": Figure("files 1.2", r"chores r: 1\d\d KiB w: 256 KiB"),
    "io/traceio2": Figure(
        "files", r"\A(chores\(\d+\) vfs_(read|write) 0x700000\n){96}\Z", "0x0700"
    ),
    "lwtools/accept2close-nd": Run("stream", r"\d+ chores 5 \d+ ms"),
    "lwtools/biolatency-nd": Run("disk", r"bio latency \(ns\):\n(.|\n)*\|@+"),
    "lwtools/bitesize-nd": Figure("disk", r"name: chores\n(.|\n)* 4096 \|@+ 10\n"),
    "lwtools/execsnoop-nd": Figure("children", r"( 0 \d+ \d+ true true marked\n.*){5}"),
    "lwtools/killsnoop-nd": Figure("signals", r"(\d+ chores 10 \d+ \d+\n){9}\d+ chores 9 "),
    "lwtools/opensnoop-nd": Figure(
        "calls", r"( 0 \d+ chores 3 /proc/version\n){20}(.* -2 /no/such.tar.gz\n){7}"
    ),
    "lwtools/rwtime-nd": Run(
        "files", r"read latency(.|\n)*\|@+(.|\n)*write latency(.|\n)*\|@+", "chores"
    ),
    "lwtools/syscallbypid-nd": Figure("calls", r"chores getppid 1000\n"),
    "memory/hugepage_clear_delays": Figure("huge", r"chores\( ?\d+\) count=3 "),
    "memory/hugepage_collapse": Run("collapse", r"chores \(\d+\) collapse_huge_page"),
    "memory/hugepage_cow_delays": Figure("copy", r"chores\( ?\d+\) count=1 "),
    "memory/hw_watch_addr": Run(
        "setting",
        r"value is accessed\n.*proc_dointvec",
        "0x$(awk '/ vm_dirty_ratio$/ { print $1 }' /proc/kallsyms)",
    ),
    "memory/hw_watch_sym": Run(
        "setting", r"vm_dirty_ratio value is accessed\n.*proc_dointvec", "vm_dirty_ratio"
    ),
    "memory/mmfilepage": Run("files", r"chores \d+ \d+ \d+ (6[4-9]|[7-9]\d) \d+\n"),
    "memory/mmreclaim": Run("reclaim", r"Totals 0 [1-9]\d+ [1-9]\d+ 0\n"),
    "memory/numa_faults": Run("faults", r"chores \d+ \d+ \d+ 0:\d+"),
    "memory/overcommit": Figure("faults", r"process chores \(\d+\), 268435456 pages"),
    # Other processes' faults can come between the program's fifty.
    "memory/pfaults": Figure(
        "faults", r"(\d+:\d+:1342[1-3]\d{5}d:w:minor:\d+\n(\d+:\d+:(?!1342[1-3]\d{5}d).*\n)*){50}"
    ),
    "memory/vm.tracepoints": Run("children 10", r"Process:chores\nSlab_size:\d+ Count:\d+"),
    "network/connect_stat": Run(
        "stream", r"127.0.0.1: chores \(\d+\),0,0 -> .* init \(1\),0,0\n", "127.0.0.1"
    ),
    "network/dropwatch": Figure("datagrams 5", "3 packets dropped at __udp4_lib_rcv"),
    "network/net_xmit_json": Figure(
        "datagrams 1.5",
        r'\[\{"__id": "lo", "xmit_count": \d+, "xmit_latency": 12\}\]',
        "lo",
        "data",
    ),
    "network/netdev": Figure(
        "device", "Registering netdev_name dummy(.|\n)*dummy0 from 1500 to 1400\n"
    ),
    "network/netfilter_summary": Figure(
        "datagrams", "127.0.0.1 --> 127.0.0.1 : 12 packets, 510 total"
    ),
    "network/netfilter_summary_json": Figure(
        "datagrams 1.5", r'127.0.0.1", "packets": 12, "bytes": 510\}', file="data"
    ),
    "network/nettop": Figure("datagrams", r"0 lo 12 12 0 0 chores"),
    "network/packet_contents": Run("datagrams", r"Length: 39\nHex: 4500\w+\nASCII: .*six packets"),
    "network/sk_stream_wait_memory": Run(
        "congestion", r"chores\(\d+\) blocked on full send buffer\n.* recovered"
    ),
    "network/tcp_connections": Figure("stream", r"0 chores \d+ 7070 127.0.0.1\n"),
    "network/tcp_retransmission": Figure(
        "retransmission", r"=> 127.0.0.1:7073 STATE:TCP_SYN_SENT RTO:1000 "
    ),
    "network/tcpdumplike": Figure("stream", r"127.0.0.1 127.0.0.1 \d+ 7070 0 0 0 0 1 0\n"),
    "network/who_sent_it": Figure(
        "datagrams", r"\A(chores\[\d+\] sent packet to 127.0.0.1:7071\n){6}\Z", "-G the_dport=7071"
    ),
    "process/auditbt": Run("audit", r"chores\[\d+\] audit(.|\n)* : main\+"),
    "process/chng_cpu": Run(
        "migrations",
        r"\(chores\) context switched on cpu1 state: 0\n.*finish_task_switch",
        "chores",
    ),
    "process/cycle_thief": Run("migrations", r"task \d+ migrated: [5-9]"),
    "process/errsnoop": Figure(
        "calls 2.2", r'7 2/ENOENT open chores \d+ "/no/such.tar.gz", O_RDONLY\n', "2 20"
    ),
    "process/forktracker": Figure(
        "children", r"(.*chores \S+ created .*\n.*is exec'ing \"/bin/true\"\n){5}"
    ),
    "process/futexes": Figure("sleeps", r"chores\[\d+\] lock \w+ contended 2 times"),
    "process/ltrace": Figure("signals", r"(getpid .*\nkill \(\w+, 10, .*\n){9}"),
    "process/migrate": Run("migrations", r"\(chores\) is migrating from 0 to 1", "chores"),
    "process/proc_snoop": Run(
        "signals", r"sighandle 10 \(SIGUSR1\)(.|\n)*sigsend 9 \(SIGKILL\)(.|\n)* exit 9\n"
    ),
    "process/procmod_watcher": Run(
        "device", r'LOAD: .* module dummy with args(.|\n)*UNLD: .* "dummy"'
    ),
    "process/proctop": Run("spin", r"\d+ chores [RS] [1-9]\d+ [1-9]\d+ ", "-G interval=1"),
    "process/pstrace_exec": Run(
        "children", r"traceback:\n chores\(\d+\) chores\(\d+\) stap\(", "true"
    ),
    "process/pstree": Figure(
        "children", r'(tooltip="true marked" \];\n(.*\n){1,3}.*){4}tooltip="true marked"'
    ),
    "process/rlimit_nofile": Figure("descriptors", r"chores\(\d+\) open: 40 - max: 40 Hit: EMFILE"),
    "process/sched-latency": Run("sleeps 5", r"pid:\d+ prio:120\n(.|\n)*\|@+"),
    "process/schedtimes": Run("sleeps", r"chores: \d+ \d+ [1-9]\d{4,5} 0 "),
    "process/semop-watch": Figure("sleeps", r"to operate on set \d+ sems 2\n"),
    "process/sig_by_pid": Figure("signals", r"\d+ chores \d+ chores SIGUSR1 9\n"),
    "process/sig_by_proc": Figure("signals", r"chores chores SIGUSR1 9\n"),
    "process/sigkill": Figure(
        "signals", r"\ASIGKILL was sent to chores \(pid:\d+\) by chores uid:0\n\Z"
    ),
    "process/sigmon": Figure("signals", r"(\d+ chores \d+ chores 10 SIGUSR1 \n?){9}", "SIGUSR1"),
    "process/sleepingBeauties": Run(
        "device", r"impatient after(.|\n)*wait_for_completion", "-G boredom=0"
    ),
    "process/sleeptime": Figure("sleeps", r"(\d+ \d+ \(chores\) nanosleep: [2-9]\d{4,}\n){4}"),
    "process/spawn_seeker": Figure("children", r"chores 8 \("),
    "process/strace": Figure(
        "calls", r'(open\("/no/such.tar.gz", O_RDONLY\) = -2 \(ENOENT\)\n.*){7}'
    ),
    "process/syscalls_by_pid": Run("calls", r"\n1[01]\d\d \d+\n"),
    "process/syscalls_by_proc": Run("calls", r"\n1[01]\d\d chores\n"),
    "process/thread-business": Run("calls 5", r"chores \d+ 1[01]\d\d nanosleep setpriority ioctl"),
    "process/wait4time": Figure("children", r"(\(chores\) wait4: \d+ \d+\n(.*stap.*\n)*.*){5}"),
    "profiling/container_check": Figure(
        "calls", r"chores: cap_sys_nice(.|\n)*chores, open = ENOENT: 7\n"
    ),
    "profiling/errno": Figure("calls", r"\d+ open chores ENOENT 7\n"),
    "profiling/fileline-profile": Run("spin", r"u:\S*chores.c:\d+ \d+"),
    "profiling/fntimes": Run(
        "lag", r"function do_nanosleep well over maximum time", FUNCTION % "do_nanosleep"
    ),
    "profiling/functioncallcount": Figure("calls", r"\Aproc_reg_open 20\n", "proc_reg_open"),
    "profiling/graphcall": Run("children", r"call \d+ allocate\n", "$PWD/chores allocate"),
    "profiling/ioctl_handler": Figure("calls", r"chores 5\n pipe_ioctl\S+ \[kernel\] 5\n"),
    "profiling/periodic": Run("retransmission", r"(kernel|work_q|process) \S+ .*\d+ \d+ \d+\n"),
    "profiling/pf2": Run("spin 4", r"<user> \d+"),
    "profiling/pf3": Run("spin 4", r"u:\S+/chores:spin \d+"),
    "profiling/pf4": Run("spin", r"hits on cpu \d\nspin\+.*\nmain\+"),
    "profiling/sched_switch": Run("sleeps", r"chores .* \d+: 120:S ==> ", "name chores"),
    "profiling/syscallerrorsbypid": metrics(
        "calls", r'pid="chores\[\d+\]",syscall="open",error="ENOENT"\} 7\n'
    ),
    "profiling/syscalllatency": metrics("sleeps", r'syscall="nanosleep"\} \d+\.\d+\n'),
    "profiling/syscallsbypid": metrics("calls", r'pid="chores\[\d+\]",name="getppid"\} 1000\n'),
    "profiling/syscallsrw": metrics("files", r'ksys_write"\} (6[4-9]|7\d)\n'),
    "profiling/thread-times": Run("spin", r"chores \d+ [1-9]\d\.\d+% "),
    "profiling/timeout": Figure("sleeps 1.2", r"\d+ \| 3 0 0 0 2 4 0\| chores"),
    "profiling/topsys": Figure("calls 5", r"getppid 1000\n"),
    "profiling/ucalls": Figure("calls", r"syscall.getppid 1000\n", "syscalls"),
    "stapgames/2048": Run("0.5", r"\[38;5;0m [24] \x1b"),
    "stapgames/lifegame": Run("1", r"\x1b\[\d+;\d+Ho"),
}

# Each of these starts, but the guest lacks the keyboard, terminal or other thing that provokes it.
IDLE = [
    "general/cpu_throttle",
    "general/key",
    "general/sizeof_interactive",
    "io/nfs_func_users",
    "profiling/latencytap",
    "stapgames/block",
    "stapgames/eater",
    "stapgames/pingpong",
    "stapgames/tapset/gmtty",
    "stapgames/tapset/input",
    "virtualization/qemu_count",
    "virtualization/qemu_io",
]


def band_aids(names):
    return " ".join(f"security-band-aids/cve-{name}" for name in names.split())


# The others, by what the message says.
REFUSED = {
    "embedded C cannot be run": f"""general/badname io/iostat-scsi io/ttyspy process/pfiles
        process/plimit process/psig stapgames/tapset/audio stapgames/tapset/game
        {band_aids("2013-2094 2016-0728 2016-0728-templatized 2016-5195 2018-14634")}""",
    "a script cannot change the program|no function `probing_32bit_app`": f"""general/keyhack
        io/eatmydata network/netfilter_drop network/tcp_init_cwnd process/noptrace
        process/threadstacks {band_aids("2008-0600 2011-4127 2012-0056 2014-7169 2015-0235")}
        {band_aids("2015-3456 2015-7547 2017-6074 2018-1000001 2018-6485 2018-6485-templatized")}
        {band_aids("2021-4034 2021-4155")}""",
    "this kernel has no (function|tracepoint)|no module|has no member": """locks/bkl locks/bkl_stats
        lwtools/fslatency-nd lwtools/fsslower-nd memory/cachestat memory/hugepage_split
        memory/mmanonpage memory/mmwriteback network/autofs4 network/tcp_trace process/futexes2
        virtualization/kvm_service_time""",
    "the kernel's debug information is not installed": """general/whythefail network/socket-trace
        profiling/linetimes""",
    "there is no program|no function in": """apps/libguestfs_log apps/php-trace general/floatingpoint
        general/tcl-funtop general/tcl-trace io/capture_ssl_master_secrets memory/glibc-malloc
        memory/last_100_frees process/mutex-contention profiling/perf""",
    "there is no (probe point|function)": """apps/gmalloc_watch apps/stap_time general/pyexample
        network/nfsd-recent network/nfsd-trace network/nfsd_unlink network/nfsdtop network/stp_dump
        network/tcpipstat""",
    "expected a value|has no probe": "security-band-aids/security-bandaid-template stapgames/tapset/cursor",
}

# What those need that are not in `RUNS`.
GAMES = "-I $(dirname $SCRIPT)/tapset"
ARGUMENTS = {
    "general/pyexample": "python3",
    "general/whythefail": "kernel do_sys_openat2 '$return < 0'",
    "io/iostat-scsi": "1",
    "locks/bkl": "1",
    "network/netfilter_drop": "TCP 1",
    "profiling/linetimes": "kernel do_nanosleep",
    "stapgames/block": GAMES,
    "stapgames/eater": GAMES,
    "stapgames/pingpong": GAMES,
}
