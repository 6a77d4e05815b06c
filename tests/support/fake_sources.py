"""Fakes of OpenAlex, Crossref, PubMed and arXiv, which paginate as their documentation specifies.

`publication_dates` maps the number of each synthetic paper to its ISO date. `revision_dates` does
the same for papers that were revised later.
"""

import re
from datetime import UTC, datetime, timedelta

from tests.support.fake_http_server import FakeHttpServer, StubResponse


def format_date_days_ago(days):
    return str(datetime.now(UTC).date() - timedelta(days))


class FakeSource(FakeHttpServer):
    def __init__(self, publication_dates):
        super().__init__()
        self.publication_dates = publication_dates
        self.revision_dates = {}

    def find_published_between(self, start_date, end_date="9999"):
        return [
            number
            for number, published in self.publication_dates.items()
            if start_date <= published <= end_date
        ]

    def get_last_modified_date(self, number):
        return self.revision_dates.get(number, self.publication_dates[number])


class FakeOpenAlex(FakeSource):
    """Every authorship filter matches the papers in `authored_numbers`, which are by Ada."""

    ORCID = "0000-0002-1825-0097"

    def __init__(self, publication_dates, authored_numbers=(), references=None, topics=None):
        super().__init__(publication_dates)
        self.authored_numbers = authored_numbers
        self.references = references or {}
        self.topics = topics or {}

    def build_response(self, request):
        page_size = int(request.params["per_page"])
        cursor = request.params["cursor"]
        filters = dict(item.split(":", 1) for item in request.params["filter"].split(","))
        matches = self.find_published_between(filters.pop("from_publication_date", ""))
        for name, value in filters.items():
            values = value.split("|")
            if page_size > 100 or len(values) > 100 or name.endswith("_date"):
                return StubResponse({"error": "Invalid query", "message": name}, 400)
            if name.startswith("authorships."):
                matches = [number for number in matches if number in self.authored_numbers]
            elif name == "ids.openalex":
                matches = [number for number in matches if f"W{number}" in values]
            elif name == "primary_topic.id":
                matches = [number for number in matches if f"T{self.topics.get(number)}" in values]
        start = 0 if cursor == "*" else int(cursor)
        works = [self._build_work(number) for number in matches[start : start + page_size]]
        meta = {"count": len(matches), "next_cursor": str(start + page_size) if works else None}
        return StubResponse({"meta": meta, "results": works})

    def _build_work(self, number):
        base_url = "https://openalex.org"
        topic = self.topics.get(number)
        primary_topic = topic and {"id": f"{base_url}/T{topic}", "display_name": f"Topic {topic}"}
        author = {
            "id": f"{base_url}/A1",
            "display_name": "Ada Q",
            "orcid": f"https://orcid.org/{self.ORCID}",
        }
        return {
            "id": f"{base_url}/W{number}",
            "title": f"Tidal study {number}",
            "publication_date": self.publication_dates[number],
            "authorships": [{"author": author}] if number in self.authored_numbers else [],
            "referenced_works": [
                f"{base_url}/W{cited_number}" for cited_number in self.references.get(number, [])
            ],
            "primary_topic": primary_topic,
        }


class FakeCrossref(FakeSource):
    """The cursor value is constant, and each request advances its server-side position."""

    def __init__(self, publication_dates):
        super().__init__(publication_dates)
        self.remaining_by_cursor = {}

    def build_response(self, request):
        days = re.findall(r"(?:from|until)-index-date:([\d-]+)", request.params["filter"])
        matches = self.find_published_between(*days)
        cursor = request.params["cursor"]
        if cursor == "*":
            cursor = f"a+b/{len(self.requests)}=="
            self.remaining_by_cursor[cursor] = list(matches)
        if (remaining := self.remaining_by_cursor.get(cursor)) is None:
            return StubResponse("Resource not found.", 404)
        page_size = int(request.params["rows"])
        page = remaining[:page_size]
        del remaining[:page_size]
        items = [{"DOI": f"10.5555/{number}", "title": [f"Reef study {number}"]} for number in page]
        message = {"total-results": len(matches), "next-cursor": cursor, "items": items}
        return StubResponse({"status": "ok", "message-type": "work-list", "message": message})


class FakePubMed(FakeSource):
    MAX_RESULTS = 9999

    def __init__(self, publication_dates):
        super().__init__(publication_dates)
        self.search_history = {}

    def build_response(self, request):
        params = request.params
        if request.path == "/esearch.fcgi":
            web_env = f"MCID_{len(self.requests)}"
            matches = self._search_papers(params)
            self.search_history[web_env] = matches
            return StubResponse(
                f"<eSearchResult><Count>{len(matches)}</Count><QueryKey>1</QueryKey>"
                f"<WebEnv>{web_env}</WebEnv></eSearchResult>"
            )
        if params["WebEnv"] not in self.search_history:
            return StubResponse(
                "<eFetchResult><ERROR>Unable to obtain query #1</ERROR></eFetchResult>"
            )
        matches = self.search_history[params["WebEnv"]][: self.MAX_RESULTS]
        matches = matches[int(params["retstart"]) :]
        articles = "".join(
            f"<PubmedArticle><MedlineCitation><PMID>{number}</PMID><Article><ArticleTitle>"
            f"Yeast study {number}</ArticleTitle></Article></MedlineCitation></PubmedArticle>"
            for number in matches[: int(params["retmax"])]
        )
        return StubResponse(f"<PubmedArticleSet>{articles}</PubmedArticleSet>")

    def _search_papers(self, params):
        start_date, end_date = (params[name].replace("/", "-") for name in ("mindate", "maxdate"))
        matches = self.find_published_between(start_date, end_date)
        if params["datetype"] == "mdat":
            min_entry_date = re.search(r'"([\d/]+)"\[edat\]', params["term"])[1].replace("/", "-")
            matches = [
                number
                for number in self.find_published_between(min_entry_date)
                if start_date <= self.get_last_modified_date(number) <= end_date
            ]
        id_range = re.search(r"(\d+):(\d+)\[uid\]", params["term"])
        return [
            number
            for number in matches
            if not id_range or int(id_range[1]) <= number <= int(id_range[2])
        ]


class FakeArxiv(FakeSource):
    max_result_offset = 30_000

    def build_response(self, request):
        days = re.findall(r"(\d{4})(\d\d)(\d\d)\d{4}", request.params["search_query"])
        get_sort_date = (
            self.get_last_modified_date
            if request.params["sortBy"] == "lastUpdatedDate"
            else self.publication_dates.get
        )
        matches = self.find_published_between(*map("-".join, days))
        matches.sort(key=get_sort_date, reverse=request.params["sortOrder"] == "descending")
        start = int(request.params["start"])
        if (end := start + int(request.params["max_results"])) > self.max_result_offset:
            return self.build_error_response("start is too large", 400)
        entries = (
            f"<entry><id>http://arxiv.org/abs/2601.{number:05}v1</id>"
            f"<title>Dust study {number}</title>"
            f"<updated>{self.get_last_modified_date(number)}T12:00:00Z</updated></entry>"
            for number in matches[start:end]
        )
        return self.build_feed_response(len(matches), "".join(entries))

    def build_feed_response(self, total_count, entries="", status=200):
        return StubResponse(
            '<feed xmlns="http://www.w3.org/2005/Atom" '
            'xmlns:opensearch="http://a9.com/-/spec/opensearch/1.1/">'
            f"<opensearch:totalResults>{total_count}</opensearch:totalResults>{entries}</feed>",
            status,
        )

    def build_error_response(self, message, status=200):
        entry = f"<id>https://arxiv.org/api/errors#x</id><title>Error</title><summary>{message}</summary>"
        return self.build_feed_response(1, f"<entry>{entry}</entry>", status)
