from paperwake.shared.redis import keys
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.flush_requests import FlushRequests


async def test_a_flush_requested_during_a_delivery_outlasts_that_delivery(redis):
    flush_requests = FlushRequests(redis)
    await WorkQueue(redis, keys.DELIVERY_QUEUE).enqueue_keys([7])
    await flush_requests.request_flush()
    generation = await flush_requests.get_generation()

    await flush_requests.request_flush()
    await flush_requests.mark_completed([7], generation)
    assert await flush_requests.filter_requested([7]) == {7}

    await flush_requests.mark_completed([7], await flush_requests.get_generation())
    assert await flush_requests.filter_requested([7]) == set()
