"""Background requests that run while a test injects faults."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count


@contextmanager
def run_background_requests(*requests, interval_seconds=0.1):
    """Call each request repeatedly with a sequence number, in its own thread; re-raise failures."""
    stop_event = threading.Event()

    def repeat_request(request):
        for number in count():
            request(number)
            if stop_event.wait(interval_seconds):
                return

    with ThreadPoolExecutor(len(requests)) as executor:
        futures = [executor.submit(repeat_request, request) for request in requests]
        try:
            yield
        finally:
            stop_event.set()
        for future in futures:
            future.result()
