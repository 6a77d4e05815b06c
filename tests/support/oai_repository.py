"""An OAI-PMH repository of Dublin Core records, which rejects every invalid request.

with FakeOaiRepository() as repository:
    repository.put_record("oai:test:1", title="A title", creator=["Dijk, Ada van"], date="2024")
    system.run_cli("harvest", "add", "oai", repository.url, "--wait")
    repository.delete_record("oai:test:1")
"""

import re
from datetime import UTC, datetime, timedelta
from xml.sax.saxutils import escape

from tests.support.fake_http_server import FakeHttpServer, StubResponse


class FakeOaiRepository(FakeHttpServer):
    def __init__(self, page_size=100, has_seconds_granularity=True, deletion_policy="persistent"):
        super().__init__()
        self.page_size = page_size
        self.has_seconds_granularity = has_seconds_granularity
        self.deletion_policy = deletion_policy
        self.current_time = datetime(2020, 1, 1, tzinfo=UTC)  # each request adds one second
        self.records = {}
        self.resumption_tokens = {}  # clear it to expire the tokens

    def put_record(self, identifier, sets=(), **fields):
        """Add or revise a record. Each field is a Dublin Core element, with text or a list."""
        self.records[identifier] = self._format_datestamp(), sets, fields

    def delete_record(self, identifier):
        self.records[identifier] = self._format_datestamp(), self.records[identifier][1], None

    def build_response(self, request):
        self.current_time += timedelta(seconds=1)
        return StubResponse(
            '<?xml version="1.0" encoding="UTF-8"?>'
            '<OAI-PMH xmlns="http://www.openarchives.org/OAI/2.0/">'
            f"<responseDate>{self.current_time:%Y-%m-%dT%H:%M:%SZ}</responseDate>"
            f"<request>{self.url}</request>{self._dispatch_verb(request.params)}</OAI-PMH>",
            headers={"Content-Type": "text/xml"},
        )

    def _format_datestamp(self):
        if self.has_seconds_granularity:
            return f"{self.current_time:%Y-%m-%dT%H:%M:%SZ}"
        return f"{self.current_time:%Y-%m-%d}"

    def _dispatch_verb(self, params):
        if params.get("verb") == "Identify":
            granularity = "YYYY-MM-DD" + "Thh:mm:ssZ" * self.has_seconds_granularity
            return (
                f"<Identify><deletedRecord>{self.deletion_policy}</deletedRecord>"
                f"<granularity>{granularity}</granularity></Identify>"
            )
        if params.get("verb") != "ListRecords":
            return _render_error("badVerb")
        if token := params.get("resumptionToken"):
            if len(params) > 2:
                return _render_error("badArgument")
            if token not in self.resumption_tokens:
                return _render_error("badResumptionToken")
            return self._render_page(*self.resumption_tokens[token])
        if params.get("metadataPrefix") != "oai_dc":
            return _render_error("cannotDisseminateFormat")
        since = params.get("from", "")
        requested_set = params.get("set")
        if since and not re.fullmatch(
            r"[\d-]{10}" + r"(T[\d:]{8}Z)?" * self.has_seconds_granularity, since
        ):
            return _render_error("badArgument")
        identifiers = [
            identifier
            for identifier, (datestamp, sets, _) in list(self.records.items())
            if datestamp >= since and (not requested_set or requested_set in sets)
        ]
        return self._render_page(identifiers, 0) if identifiers else _render_error("noRecordsMatch")

    def _render_page(self, identifiers, start):
        end = start + self.page_size
        token = ""
        if end < len(identifiers):
            token = f"{len(self.requests)}/a+b&c={end}"  # requires URL encoding
            self.resumption_tokens[token] = identifiers, end
        records = "".join(map(self._render_record, identifiers[start:end]))
        records += f"<resumptionToken>{escape(token)}</resumptionToken>"
        return f"<ListRecords>{records}</ListRecords>"

    def _render_record(self, identifier):
        datestamp, _, fields = self.records[identifier]
        header = f"<identifier>{escape(identifier)}</identifier><datestamp>{datestamp}</datestamp>"
        if fields is None:
            return f'<record><header status="deleted">{header}</header></record>'
        elements = "".join(
            f"<dc:{name}>{escape(text)}</dc:{name}>"
            for name, value in fields.items()
            for text in ([value] if isinstance(value, str) else value)
        )
        return (
            f"<record><header>{header}</header><metadata>"
            '<oai_dc:dc xmlns:oai_dc="http://www.openarchives.org/OAI/2.0/oai_dc/" '
            f'xmlns:dc="http://purl.org/dc/elements/1.1/">{elements}</oai_dc:dc>'
            "</metadata></record>"
        )


def _render_error(code):
    return f'<error code="{code}">See the protocol.</error>'
