"""Read the rows of a catalogue table whose revision is at least a given sequence number."""

from collections.abc import AsyncIterator

from paperwake.proto.v1.backup_pb2 import BackupPart
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.replicated_pipeline import LUA_READ_ONLY_HEADER

ROWS_PER_CALL = 1000

# One HSCAN page, filtered on the server by the revision in each value's first eight bytes.
_SCAN_REVISED_ROWS = f"""{LUA_READ_ONLY_HEADER}
local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', ARGV[2])
local rows, revised, first_revision = page[2], {{}}, tonumber(ARGV[3])
for i = 1, #rows, 2 do
  if struct.unpack('<I8', rows[i + 1]) >= first_revision then
    revised[#revised + 1] = rows[i]
    revised[#revised + 1] = rows[i + 1]
  end
end
return {{page[1], revised}}
"""


async def read_revised_rows(
    redis: Redis, key: str, first_revision: int
) -> AsyncIterator[BackupPart]:
    scan_page = redis.script(_SCAN_REVISED_ROWS)
    cursor = None
    while cursor != b"0":
        cursor, items = await scan_page([key], [cursor or 0, ROWS_PER_CALL, first_revision])
        if items:
            yield BackupPart(key=key, type="hash", items=items)
