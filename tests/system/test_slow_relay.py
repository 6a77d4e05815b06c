import os
import signal

from paperwake.shared.redis.work_queue import LEASE_DURATION_SECONDS
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import wait_until


def test_a_send_that_outlasts_its_lease_and_a_sigterm_is_not_repeated(empty_system):
    paper = make_relevant_paper(SAMPLE_AUTHOR_IDS[0], "slow")
    empty_system.load_catalogue(SAMPLE_PAPERS, SAMPLE_AUTHOR_IDS[:1])
    first_notifier = empty_system.get_child_pid("serve notifier")
    empty_system.smtp_server.response_delay_seconds = LEASE_DURATION_SECONDS + 5
    empty_system.push_papers(paper)
    empty_system.wait_for_empty_backlog()
    empty_system.client.post("digest")
    wait_until(lambda: empty_system.smtp_server.accepted_emails)
    os.kill(first_notifier, signal.SIGTERM)
    empty_system.start_replica("notifier")  # it would claim the delivery if the lease expired
    empty_system.flush_digests()
    wait_until(lambda: first_notifier not in empty_system.get_child_processes())
    assert len(empty_system.smtp_server.find_emails_with_paper(paper["title"])) == 1
