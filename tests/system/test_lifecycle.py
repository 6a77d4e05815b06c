import os
import signal
import stat
import subprocess
from pathlib import Path

from paperwake.cli.local.ports import find_free_port
from paperwake.shared.redis import keys
from tests.soak.run import run_soak_test
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import (
    PAPERWAKE_EXECUTABLE,
    build_environment,
    run_cli,
    run_system,
    wait_until,
)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_short_soak_loses_and_repeats_nothing(tmp_path):
    assert run_soak_test(tmp_path, faults=8, seed=1, replicas=1) == []


def test_up_binds_to_loopback_keeps_its_secrets_private_and_stops_on_sigterm(empty_system):
    children = empty_system.get_child_processes()
    sockets = {
        str(link.readlink())
        for pid in children
        for link in Path(f"/proc/{pid}/fd").iterdir()
        if link.exists()
    }
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert len(listening) >= 7
    assert all(address.partition(":")[0].endswith("0100007F") for address in listening)
    assert stat.S_IMODE(empty_system.data_directory.variables_file.stat().st_mode) == 0o600
    assert empty_system.redis.config_get("appendfsync") == {"appendfsync": "always"}
    empty_system.process.terminate()
    assert empty_system.process.wait(60) == 0
    assert not any(map(is_alive, children))
    assert "Traceback" not in empty_system.read_log()


def test_up_stops_cleanly_while_it_is_still_starting(tmp_path):
    command = [PAPERWAKE_EXECUTABLE, "up", "--port", str(find_free_port())]
    process = subprocess.Popen(
        command, env=build_environment(data=tmp_path, encoder="none"), stderr=subprocess.PIPE
    )
    wait_until((tmp_path / "redis" / "redis.log").exists)
    process.terminate()
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0


def test_a_replica_that_missed_part_of_the_log_rebuilds(empty_system):
    reader = SAMPLE_AUTHOR_IDS[0]
    empty_system.load_catalogue(SAMPLE_PAPERS, [reader])
    replica = empty_system.get_child_pid("serve graph-walk")
    os.kill(replica, signal.SIGSTOP)
    # Its blocked XREAD receives the first batch, so it misses the second.
    for name in "seen", "missed":
        empty_system.push_papers(make_relevant_paper(reader, name), backfill=True)
        wait_until(lambda: not empty_system.get_status()["stages"]["classifying"]["backlog"])
    wait_until(lambda: empty_system.redis.xinfo_groups(keys.CHANGES)[0]["pending"])
    empty_system.redis.xtrim(keys.CHANGES, maxlen=0)
    os.kill(replica, signal.SIGCONT)
    wait_until(lambda: "the view is built again" in empty_system.read_log())
    assert "missed" in empty_system.get_feed_ids(reader, since="2024")


def test_papers_stored_without_the_encoder_are_embedded_once_it_is_on(tmp_path):
    own_paper = {
        "id": "mine",
        "title": "Heart attack survival in the elderly",
        "authors": ["Me"],
        "published": "2020",
    }
    titles = [
        "Join ordering for column stores",
        "Myocardial infarction mortality of older patients",
        "Icelandic sagas",
    ]
    other_papers = [
        {"id": f"p{n}", "title": title, "published": "2024"} for n, title in enumerate(titles)
    ]
    with run_system(tmp_path) as system:
        system.load_catalogue([own_paper, *other_papers], ["Me"])
        assert all("looser" in pick["reason"] for pick in system.get_feeds(["Me"])["Me"])
    with run_system(tmp_path, encoder="minilm") as system:
        system.wait_for_empty_backlog()
        top_pick = system.get_feeds(["Me"])["Me"][0]
        assert (top_pick["id"], top_pick["reason"]) == (
            "p1",
            f"Close in subject to your “{own_paper['title']}”.",
        )


def test_the_demo_shows_who_was_alerted_and_why_and_the_mail():
    output = run_cli(
        "demo", "--once", env=build_environment(encoder="none", smtp_url="smtp://127.0.0.1:1")
    ).stdout
    for expected_text in (
        "synthetic papers",
        "subscribers have mail",
        "Subject: ",
        "Why: ",
        "Unsubscribe: ",
    ):
        assert expected_text in output
