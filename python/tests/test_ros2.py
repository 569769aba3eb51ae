"""`ichno ros2`, on traces whose truth is known and on a real one."""

import itertools
import shlex
import statistics
import subprocess

import pytest
from needs import need_program
from robots import MS, RELEASES, US, Host, Node
from traces import answer, command, printed, public

each_release = pytest.mark.parametrize("release", RELEASES)


def pipeline(release="jazzy", hosts=None, dropped=(), rounds=20):
    """A timer of `lidar` publishes /scan, `mapper` answers with /map, and `driver` with /cmd_vel."""
    near, far = hosts or [Host(release)] * 2
    lidar, mapper, driver = (
        Node(near, 10, "lidar"),
        Node(far, 20, "mapper", "/nav"),
        Node(near, 30, "driver"),
    )
    timer, scan = lidar.timer(10 * MS), lidar.publisher("/scan")
    scans, grid = mapper.subscription("/scan"), mapper.publisher("/map")
    grids, speed = driver.subscription("/map"), driver.publisher("/cmd_vel")
    for number in range(1, rounds + 1):
        time = number * 10 * MS + number * US
        lidar.call(timer, time, 100 * US)
        stamp = lidar.publish(scan, time + 50 * US)
        if number not in dropped:
            mapper.receive(scans, stamp, time + 250 * US, 2 * MS + number * US)
            stamp = mapper.publish(grid, time + 2 * MS)
            driver.receive(grids, stamp, time + 2300 * US, 500 * US)
            driver.publish(speed, time + 2700 * US)
    return near


def by(rows, key):
    return {row[key]: row for row in rows}


def subscriber(report, topic):
    [own] = by(report["messages"], "topic")[topic]["subscribers"]
    return own


def fates(own):
    return [
        own[key] for key in ("taken", "never_taken", "lost_in_trace", "pending", "without_publish")
    ]


def test_the_slowest_callback_of_a_real_trace_has_its_node_and_period():
    trace = public("tc-ros2")
    run = command("ros2", "--json", trace)
    report = answer("ros2", trace)
    slowest = report["callbacks"][0]
    found = [slowest[key] for key in ("node", "kind", "timer_period_ns", "max_ns", "count")]
    assert found == ["source", "timer", 5 * MS, 1_021_076, 2031]
    assert "SourceNode" in slowest["symbol"]
    assert run.stderr == ""
    # The same latencies, from the timestamps that its DDS has traced.
    writes = {e["fields"]["timestamp"]: e for e in printed("-e", "dds:write", trace)}
    takes = printed("-e", "ros2:rmw_take", "--where", 'procname == "sink" && taken', trace)
    sent = [writes.get(e["fields"]["source_timestamp"]) for e in takes]
    count = sum(e["context"]["procname"] == "sync_one_to_one" for e in sent if e)
    parameters = by(by(report["messages"], "topic")["/parameter_events"]["subscribers"], "node")
    assert 0 <= count - subscriber(report, "/topic_b")["taken"] <= parameters["sink"]["taken"]
    [chain] = report["chains"]
    assert (chain["topics"], chain["nodes"]) == (
        ["/topic_a", "/topic_b"],
        ["source", "sync_one_to_one", "sink"],
    )
    assert sum(link["total_ns"] for link in chain["links"]) == chain["total_ns"]
    assert by(report["messages"], "topic")["/rosout"]["published"] > 2000


@each_release
def test_callbacks_messages_and_a_chain(release, tmp_path):
    report = answer("ros2", pipeline(release).save(tmp_path))
    callbacks = by(report["callbacks"], "node")
    mapper, timer = callbacks["nav/mapper"], callbacks["lidar"]
    assert [mapper[key] for key in ("kind", "topic", "symbol")] == [
        "subscription",
        "/scan",
        "on /scan",
    ]
    assert (mapper["count"], mapper["min_ns"], mapper["max_ns"]) == (20, 2001 * US, 2020 * US)
    assert (timer["period"]["p50_ns"], timer["jitter_ns"]) == (10 * MS + US, 0)
    assert [timer["lateness"][key] for key in ("count", "min_ns", "max_ns")] == [20, US, 20 * US]

    scans = by(report["messages"], "topic")["/scan"]
    assert scans["rate_hz"] == pytest.approx(1e9 / (10 * MS + US))
    own = subscriber(report, "/scan")
    assert (own["node"], own["reach"], fates(own)) == (
        "nav/mapper",
        "between_processes",
        [20, 0, 0, 0, 0],
    )
    assert (own["to_take"]["max_ns"], own["to_callback"]["max_ns"]) == (199 * US, 200 * US)
    assert own["guessed"] == (20 if release == "humble" else 0)

    [chain] = report["chains"]
    assert chain["topics"] == ["/scan", "/map", "/cmd_vel"]
    assert (chain["count"], chain["min_ns"], chain["max_ns"]) == (20, 2650 * US, 2650 * US)
    assert [link["max_ns"] // US for link in chain["links"]] == [200, 1750, 300, 400]
    assert [link["guessed"] for link in chain["links"]] == [own["guessed"], 0] * 2


def test_jitter_and_missed_periods(tmp_path):
    host = Host()
    node = Node(host, 1, "loop")
    timer, service = node.timer(10 * MS), node.service("/reset")
    starts = [10 * MS + 5, 20 * MS + 300, 55 * MS, 60 * MS + 7]
    for start in starts:
        node.call(timer, start, 10)
    node.call(service, 70 * MS, 5)
    own, served = answer("ros2", host.save(tmp_path))["callbacks"]
    assert own["jitter_ns"] == int(statistics.pstdev(b - a for a, b in itertools.pairwise(starts)))
    assert [case["duration_ns"] for case in own["lateness"]["slowest"]] == [25 * MS, 300, 7, 5]
    assert own["lateness"]["missed_periods"] == 2
    assert (served["kind"], served["topic"], served["lateness"]) == ("service", "/reset", None)


@each_release
def test_messages_never_taken_are_told_from_those_the_trace_lost(release, tmp_path):
    host = pipeline(release, dropped={3, 4, 20})
    trace = host.save(tmp_path, lost=(100 * MS + 150 * US, 104 * MS))
    report = answer("ros2", trace)
    assert fates(subscriber(report, "/scan")) == [16, 2, 1, 1, 0]
    assert (
        "1 message not seen to be taken, where the trace has lost" in command("ros2", trace).stdout
    )


def test_a_subscriber_that_has_ended_or_is_stuck(tmp_path):
    host = Host()
    talker, ended, stuck = Node(host, 1, "talker"), Node(host, 2, "ended"), Node(host, 3, "stuck")
    chatter, timer = talker.publisher("/chatter"), stuck.timer(10**10)
    for node in (ended, stuck):
        node.subscription("/chatter")
    for number in range(1, 6001):
        talker.publish(chatter, number * MS)
    stuck.call(timer, 10**10, 5)
    [messages] = answer("ros2", host.save(tmp_path))["messages"]
    found = {own["node"]: fates(own) for own in messages["subscribers"]}
    assert found == {"ended": [0, 0, 0, 6000, 0], "stuck": [0, 5997, 0, 3, 0]}


def test_a_reused_handle_gets_its_new_name_from_then_on(tmp_path):
    host = Host()
    first = Node(host, 1, "first")
    timer = first.timer(MS, "old")
    first.call(timer, MS, 11)
    second = Node(host, 1, "second", at=5 * MS)
    assert (second.handle, second.timer(2 * MS, "new")) == (first.handle, timer)
    second.call(timer, 7 * MS, 22)
    trace = host.save(tmp_path)
    found = [
        (own["node"], own["symbol"], own["max_ns"]) for own in answer("ros2", trace)["callbacks"]
    ]
    assert found == [("second", "new", 22), ("first", "old", 11)]
    # The start-up events lie before the selection.
    [late] = answer(
        "ros2", "--begin", "{}.{:09}".format(*divmod(host.origin + 6 * MS, 10**9)), trace
    )["callbacks"]
    assert late["node"] == "second"
    labels = [group["key"]["function"] for group in answer("latency", "--calls", trace)["groups"]]
    assert labels == ["second: timer 2 ms", "first: timer 1 ms"]


def test_without_start_up_events_addresses_stand_in_and_keep_is_named(tmp_path):
    trace = pipeline().save(tmp_path, without=lambda time: time == 0)
    assert "--keep 'ros2:*_init" in command("ros2", trace).stderr
    report = answer("ros2", trace)
    # The three processes have their callbacks at one address.
    found = [(own["node"], own["pid"], own["address"], own["count"]) for own in report["callbacks"]]
    assert found == [(None, pid, 0x1013, 20) for pid in (20, 30, 10)]
    [chain] = report["chains"]
    assert (chain["topics"], chain["max_ns"]) == (["0x1020"] * 3, 2650 * US)


def test_messages_within_a_process(tmp_path):
    host = Host()
    camera = Node(host, 1, "camera")
    finder, viewer = Node(host, 1, "finder", beside=camera), Node(host, 2, "viewer")
    finder.tid = 5
    images = camera.publisher("/image")
    near, far = finder.subscription("/image", is_intra=True), viewer.subscription("/image")
    for number in range(1, 11):
        time, slot = number * MS, {"buffer": near + 4, "index": number % 3}
        camera.emit(time, "rclcpp_intra_publish", publisher_handle=images)
        camera.emit(time + 1, "rclcpp_ring_buffer_enqueue", **slot)
        stamp = camera.publish(images, time + 2)
        viewer.receive(far, stamp, time + 90 * US, 10)
        # The middleware gives it a copy too, which it drops.
        finder.take(near, time + 10, stamp)
        if number != 4:
            finder.emit(time + 20, "rclcpp_ring_buffer_dequeue", **slot)
            finder.call(near, time + 30, 10, is_intra=True)
    report = answer("ros2", host.save(tmp_path))
    [messages] = report["messages"]
    found = {
        own["node"]: (own["reach"], fates(own), own["to_callback"]["max_ns"])
        for own in messages["subscribers"]
    }
    assert messages["published"] == 10
    assert found == {
        "finder": ("within_process", [9, 1, 0, 0, 0], 30),
        "viewer": ("between_processes", [10, 0, 0, 0, 0], 90 * US),
    }
    assert by(report["callbacks"], "node")["finder"]["topic"] == "/image"


@each_release
def test_two_hosts_need_sync_and_then_agree(release, tmp_path):
    hosts = [Host(release, "base"), Host(release, "arm", skew=-40 * MS)]
    pipeline(hosts=hosts)
    for host in hosts:
        host.save(tmp_path / host.name)
    run = command("ros2", tmp_path)
    assert "--sync" in run.stderr
    assert subscriber(answer("ros2", tmp_path), "/scan")["before_publish"] == 20
    assert subscriber(answer("ros2", tmp_path), "/scan")["never_taken"] == 0
    report = answer("ros2", "--sync", tmp_path)
    own = subscriber(report, "/scan")
    assert (own["reach"], own["host"], fates(own)) == ("between_hosts", "arm", [20, 0, 0, 0, 0])
    assert abs(own["to_callback"]["p50_ns"] - 200 * US) <= report["clock_error_ns"] < 300 * US
    assert report["chains"][0]["p50_ns"] == pytest.approx(2650 * US, abs=US)


def test_a_link_through_a_timer_is_a_guess(tmp_path):
    host = Host()
    lidar, planner, base = Node(host, 1, "lidar"), Node(host, 2, "planner"), Node(host, 3, "base")
    scan, scans = lidar.publisher("/scan"), planner.subscription("/scan")
    timer, plan = planner.timer(20 * MS), planner.publisher("/plan")
    plans = base.subscription("/plan", has_callback=False)
    for number in range(1, 11):
        planner.receive(
            scans, lidar.publish(scan, number * 10 * MS - MS), number * 10 * MS - 900 * US, 10
        )
        if number % 2 == 0:
            planner.call(timer, number * 10 * MS, MS)
            base.take(
                plans,
                number * 10 * MS + 700 * US,
                planner.publish(plan, number * 10 * MS + 500 * US),
            )
    trace = host.save(tmp_path)
    assert answer("ros2", trace)["chains"] == []
    [chain] = answer("ros2", "--chain", "/scan, plan", trace)["chains"]
    assert (chain["count"], chain["guessed"], chain["max_ns"]) == (5, 5, 1700 * US)
    assert [link["guessed"] for link in chain["links"]] == [0, 5, 0, 0]
    assert "node planner (a guess in 5)" in command("ros2", "--chain", "/scan,/plan", trace).stdout
    assert (
        "the nearest names are `/scan`"
        in command("ros2", "--chain", "/scam", trace, check=False).stderr
    )


def test_an_executors_time_adds_up(tmp_path):
    host = Host()
    node = Node(host, 1, "loop")
    timer = node.timer(MS)
    for time in range(MS, 11 * MS, MS):
        node.emit(time - 900 * US, "rclcpp_executor_wait_for_work")
        node.emit(time, "rclcpp_executor_get_next_ready")
        node.emit(time + 3 * US, "rclcpp_executor_execute", handle=timer)
        node.call(timer, time + 4 * US, 90 * US)
        node.emit(time + 98 * US, "rclcpp_executor_get_next_ready")
    [own] = answer("ros2", host.save(tmp_path))["executors"]
    times = [own[f"{work}_ns"] // US for work in ("waiting", "choosing", "running", "unknown")]
    assert (own["nodes"], times) == (["loop"], [9000, 48, 950, 0])


def test_why_a_callback_was_slow(tmp_path):
    host = Host()
    host.classes["sched_switch"] = "prev_comm prev_tid prev_state next_comm next_tid"
    node = Node(host, 7, "loop")
    timer = node.timer(10 * MS)

    def switch(time, old, new):
        names = {7: "loop", 8: "hog"}
        fields = {
            "prev_tid": old,
            "prev_comm": names[old],
            "next_tid": new,
            "next_comm": names[new],
        }
        host.events.append((time, old, old, "sched_switch", fields))

    switch(-MS, 8, 7)
    for number in range(1, 11):
        node.call(timer, number * 10 * MS, 4 * MS if number == 5 else MS)
    switch(50 * MS + 10, 7, 8)
    switch(53 * MS + 10, 8, 7)
    trace = host.save(tmp_path)
    [own] = answer("ros2", "--why", trace)["callbacks"]
    assert (own["why"]["running_ns"], own["why"]["runnable_ns"]) == (10 * MS, 3 * MS)
    assert '3.00 ms waiting for a CPU that "hog" had' in " ".join(
        command("ros2", "--why", trace).stdout.split()
    )


def test_graphviz_reads_the_graph_whatever_the_names(tmp_path):
    host = pipeline()
    odd = Node(host, 40, 'a"];x->y[\\')
    odd.publish(odd.publisher("/<b>&amp;"), MS)
    dot = command("ros2", "--dot", host.save(tmp_path)).stdout
    plain = subprocess.check_output([need_program("dot"), "-Tplain"], input=dot, text=True)
    rows = [shlex.split(line) for line in plain.splitlines()]
    assert [sum(row[0] == kind for row in rows) for kind in ("node", "edge")] == [8, 6]


def test_python_gives_the_same(package, tmp_path):
    trace = pipeline().save(tmp_path)
    opened = package.open(trace)
    assert opened.ros2(chain="/scan,/map") == answer("ros2", "--chain=/scan,/map", trace)
    assert opened.ros2_dot() == command("ros2", "--dot", trace).stdout


def test_a_trace_without_ros2_is_refused():
    run = command("ros2", public("tc-cyg-profile"), check=False)
    assert (run.returncode, "no events of ROS 2" in run.stderr) == (1, True)
