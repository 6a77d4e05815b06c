"""Write synthetic.backup and credentials.json with release 0.1.0 (commit b074072).

Usage: python generate.py PATH_OF_THAT_RELEASES_PAPERWAKE_COMMAND

All data is synthetic. The script uses only the release's commands and HTTP interfaces.
"""

import email
import email.policy
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from lxml import html

OUTPUT_DIRECTORY = Path(__file__).parent
SECRET = "synthetic-secret-of-the-release-backup"
OPERATOR_KEY = "synthetic-operator-key"
TOPICS = (
    "coral reef lagoon algae tide salinity",
    "glacier moraine firn crevasse ablation icefall",
    "compiler parser register bytecode inlining lexer",
    "enzyme substrate kinase ligand peptide folding",
)
AUTHOR_COUNT = 80
PAPER_COUNT = 240
NAMED_AUTHOR = "Nora Namedonly"


def generate_papers():
    """Return papers p0, p1, ... over six years. Author aN and paper pN have topic N modulo 4."""
    rng = random.Random(0)
    papers = []
    for index in range(PAPER_COUNT):
        topic = index % len(TOPICS)
        coauthor = rng.randrange(topic, AUTHOR_COUNT, len(TOPICS))
        authors = dict.fromkeys([index % AUTHOR_COUNT, coauthor])
        earlier = range(topic, index, len(TOPICS))[-14:]
        cited = rng.sample(earlier, min(4, len(earlier)))
        papers.append(
            {
                "id": f"p{index}",
                "title": f"{' '.join(rng.sample(TOPICS[topic].split(), 3))} {index}",
                "authors": [{"id": f"a{author}"} for author in authors],
                "references": [f"p{reference}" for reference in cited],
                "published": f"{2019 + index // 40}-{1 + index % 40 // 4:02}-15",
            }
        )
    papers[200]["authors"].append({"name": NAMED_AUTHOR})
    return papers


def build_paper(paper_id, title, author_id, references):
    return {
        "id": paper_id,
        "title": title,
        "authors": [{"id": author_id}],
        "references": references,
        "published": "2024-11-01",
    }


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was false for 300 s")
        time.sleep(0.3)
    return result


class Release:
    def __init__(self, command, data_directory):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        self.command = command
        self.data_directory = data_directory
        self.environment = os.environ | {
            "PAPERWAKE_DATA": str(data_directory),
            "PAPERWAKE_ENCODER": "none",
            "PAPERWAKE_SECRET": SECRET,
            "PAPERWAKE_API_KEY": OPERATOR_KEY,
        }
        self.portal = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, follow_redirects=True, timeout=60
        )
        self.process = subprocess.Popen(
            [command, "up", "--port", str(port)], env=self.environment, stdout=subprocess.PIPE
        )

    def run(self, *arguments):
        command = [self.command, *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    def request(self, method, path, body=None, key=OPERATOR_KEY):
        variables = json.loads((self.data_directory / "system.json").read_text())
        response = httpx.request(
            method,
            f"{variables['PAPERWAKE_URL']}/v1/{path}",
            json=body,
            headers={"Authorization": f"Bearer {key}"},
            trust_env=False,
            timeout=60,
        )
        assert response.status_code == 200, response.text
        return response.json()

    def wait_until_idle(self):
        wait_until(lambda: self.request("GET", "status")["backlog"] == 0)

    def find_mailed_path(self, address, kind):
        for file in self.data_directory.glob("mailbox/new/*"):
            mail = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
            match = re.search(rf"/{kind}/\S+", mail.get_body(("plain",)).get_content())
            if mail["To"] == address and match:
                return match[0]
        return None


def populate(release):
    """Store the scenario, and return the credentials that the release issued."""
    partner_key = release.run("keys", "create", "partner platform", "--source", "partner")
    release.request("POST", "papers?backfill=true", generate_papers())
    partner_paper = build_paper("q1", "Salinity of a partner lagoon", "b1", ["@default/p200"])
    release.request("POST", "papers?backfill=true", [partner_paper], partner_key)
    release.wait_until_idle()
    print(release.run("train"))

    subscribers = [
        {"author": "a0", "email": "by-id@example.org", "cadence": "weekly"},
        {"author": NAMED_AUTHOR, "email": "by-name@example.org"},
        {"author": "a4", "email": "unsubscribed@example.org"},
        {"author": "a8", "email": "bounced@example.org"},
    ]
    release.request("POST", "subscribers", subscribers)
    partner_subscriber = {"author": "b1", "email": "partner@example.org"}
    release.request("POST", "subscribers", [partner_subscriber], partner_key)
    form = {"name": "Paula Portal", "email": "portal@example.org", "topics": "glacier"}
    candidates = html.fromstring(release.portal.post("/join", data=form).text)
    seeds = candidates.xpath("//input[@name='seed']/@value")[:2]
    release.portal.post("/join/send", data=form | {"seed": seeds}).raise_for_status()
    confirm_path = wait_until(lambda: release.find_mailed_path("portal@example.org", "confirm"))
    release.portal.post(confirm_path).raise_for_status()
    feedback = [
        {"author": "a0", "paper": "p237", "verdict": "like", "date": "2024-10-20"},
        {"author": "a0", "paper": "p238", "verdict": "dislike", "date": "2024-10-21"},
        {"author": "visitor", "paper": "p239", "verdict": "save", "date": "2024-10-22"},
    ]
    release.request("POST", "feedback", feedback)
    release.wait_until_idle()

    cited = ["p160", "p164", "p168", "p200"]
    mailed = build_paper("mailed", "Coral reef algae at low tide", "c1", cited)
    release.request("POST", "papers", [mailed])
    release.run("digest", "--now")
    retracted = build_paper("retracted", "Lagoon salinity doubles overnight", "c2", cited)
    release.request("POST", "papers?backfill=true", [retracted])
    release.request("POST", "papers", [retracted | {"retracted": True}])
    unsubscribe_path = release.find_mailed_path("unsubscribed@example.org", "unsubscribe")
    release.portal.post(unsubscribe_path).raise_for_status()
    release.run("mail", "bounce", "bounced@example.org")
    release.run("digest", "--now")
    release.wait_until_idle()

    release.portal.post(release.run("sign-in", "a0")).raise_for_status()
    return {
        "secret": SECRET,
        "partner_key": partner_key,
        "links_of_a0": {
            "atom": re.search(r'/atom/[^"]+', release.portal.get("/settings").text)[0],
            "rate": release.find_mailed_path("by-id@example.org", "rate"),
            "unsubscribe": release.find_mailed_path("by-id@example.org", "unsubscribe"),
        },
    }


def main():
    with tempfile.TemporaryDirectory() as directory:
        release = Release(sys.argv[1], Path(directory))
        try:
            release.process.stdout.readline()  # printed once every service is ready
            credentials = populate(release)
            release.run("backup", OUTPUT_DIRECTORY / "synthetic.backup")
            print(release.request("GET", "subscribers"), release.request("GET", "status"))
        finally:
            release.process.terminate()
            release.process.wait()
    (OUTPUT_DIRECTORY / "credentials.json").write_text(json.dumps(credentials, indent=2) + "\n")


if __name__ == "__main__":
    main()
