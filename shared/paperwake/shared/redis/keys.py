"""The name of every Redis key, grouped by the service that owns it.

The part in braces is a Redis Cluster hash tag: keys that one script changes together share it. A
subscriber's keys have the tag of one of 64 fixed buckets, so that a shard can own whole buckets.
"""

import re

from paperwake.shared.sharding import BUCKET_COUNT as BUCKET_COUNT

SCHEMA_VERSION = "{system}:format"
HEARTBEATS = "{system}:presence"
SHARDS_BEFORE_RESTORE = "{system}:shards-before-restore"
MIGRATING_FROM = "{system}:migrating-from"
LAST_BACKUP = "{system}:last-backup"

# Streams, their dead letters and their attempt counters.
PAPERS = "{log}:papers"
CHANGES = "{log}:changes"
ALERTS = "{log}:alerts"
DEAD_LETTERS = "{log}:dead-letters"
DEAD_LETTER_INDEX = "{log}:dead-letters:index"  # not backed up: a restore retries each row
ATTEMPTS = "{log}:attempts"

# gateway
WRITE_LOCK = "{log}:turn"
WRITE_AHEAD_LOG = "{log}:journal"
SOURCES = "{log}:sources"
API_KEYS = "{gateway}:keys"
INGEST_COUNTERS = "{log}:intake"
LAST_PUSHES = "{log}:last-pushes"
ADDRESS_HASH_KEY = "{gateway}:address-hash-key"
USER_ALIASES = "{gateway}:reader-aliases"
UNMATCHED_SUBSCRIBERS = "{gateway}:unmatched"
TAXONOMY_DEFINITION = "{log}:scheme"
ENTITY_RELATIONS = "{log}:links"
TRUSTED_SOURCES = "{gateway}:trusted-sources"

# harvester
HARVESTERS = "{harvester}:all"
HARVEST_QUEUE = "{harvester}:due"

# ranker. Each shard has its own keys: see `sharding.add_shard_suffix`.
REBUILD_QUEUE = "{ranker}:refills"
RESCORE_QUEUE = "{ranker}:rescores"
FULL_REBUILD_QUEUE = "{ranker}:sweeps"
FULL_REBUILD_WATERMARK = "{ranker}:swept-clock"

# notifier
DELIVERY_QUEUE = "{notifier}:deliveries"
FLUSH_REQUESTS = "{notifier}:hurried"
FLUSH_GENERATION = "{notifier}:flush-generation"
MAIL_ERROR = "{notifier}:error"
MAIL_PAUSED = "{notifier}:held"
TRANSACTIONAL_EMAILS = "{notifier}:letters"
TRANSACTIONAL_EMAIL_QUEUE = "{notifier}:letters-due"

# portal
STUDY = "{portal}:study"

# trainer
VERSIONS = "{log}:versions"
TRAINING_JOBS = "{log}:requests"
TRAINER_LEASE_QUEUE = "{trainer}:fits"

# classifier
EMBEDDING_QUEUE = "{classifier}:embeddings"

# Every key that paperwake owns.
ALL_KEYS_PATTERN = (
    r"\{(system|log|gateway|harvester|ranker|notifier|portal|trainer|classifier|[sw]\d+)\}:.+"
)
ALL_KEYS_PATTERN += r"|(model|address|ticket|allowance):\w+"
# The keys in a backup, besides the streams' pending entries, in the order in which they are read.
# Feeds are omitted because they are rebuilt, and so are keys with a TTL.
BACKUP_KEY_PATTERNS = (
    r"\{log\}:(dead-letters|journal|sources|intake|scheme|links|versions|requests)|model:\d+",
    r"\{log\}:last-pushes",
    r"\{(gateway|portal|classifier)\}:(?!.*:(owners|attempts)).+|\{harvester\}:(all|due|due:leased)",
    r"\{s\d+\}:interaction-deltas",  # before the snapshots, into which they are compacted
    r"\{w\d+\}:.+|\{s\d+\}:(subscribers|consents|readings|ballots|waiting).*|address:\d+",
    r"\{s\d+\}:outbox",
    r"\{s\d+\}:(alerted|skipped|mailed|last-mail|postbooks).*",
)


def get_lease_owners_key(queue: str) -> str:
    return f"{queue}:owners"


def get_leases_key(queue: str) -> str:
    return f"{queue}:leased"


def get_attempts_key(queue: str) -> str:
    return f"{queue}:attempts"


def get_secondary_index_key(table: str, index_name: str) -> str:
    return f"{table}:{index_name}"


def get_fence_key(key: bytes) -> bytes:  # in the slot of `key`; written before each WAIT
    hash_tag = re.search(rb"{(.+?)}", key)
    return b"fence:{%s}" % (hash_tag[1] if hash_tag else key)


def get_host_throttle_key(host: str) -> str:  # harvester
    return f"{{harvester}}:pace:{host}"


def get_model_key(version: int) -> str:  # trainer
    return f"model:{version}"


def get_job_result_key(job_id: int) -> str:  # trainer
    return f"{{log}}:outcome:{job_id}"


def get_person_table_key(key: int) -> str:  # gateway
    return f"{{w{key % BUCKET_COUNT}}}:people"


def get_work_cluster_table_key(key: int) -> str:  # gateway
    return f"{{w{key % BUCKET_COUNT}}}:dossiers"


def get_blocking_index_table_key(key: int) -> str:  # gateway
    return f"{{w{key % BUCKET_COUNT}}}:hints"


def get_work_table_key(key: int) -> str:  # classifier
    return f"{{w{key % BUCKET_COUNT}}}:works"


def get_subscriber_table_key(key: int) -> str:  # written only through repositories.subscribers
    return f"{{s{key % BUCKET_COUNT}}}:subscribers"


def get_interaction_snapshot_table_key(key: int) -> str:  # gateway
    return f"{{s{key % BUCKET_COUNT}}}:readings"


def get_interaction_delta_table_key(key: int) -> str:  # gateway
    return f"{{s{key % BUCKET_COUNT}}}:interaction-deltas"


def get_pending_events_key(key: int) -> str:  # drained only by messaging.pending_events
    return f"{{s{key % BUCKET_COUNT}}}:pending-events"


def get_consent_table_key(address_key: int) -> str:  # written only through repositories.accounts
    return f"{{s{address_key % BUCKET_COUNT}}}:consents"


def get_feed_table_key(key: int) -> str:  # ranker
    return f"{{s{key % BUCKET_COUNT}}}:feeds"


def get_outbox_key(key: int) -> str:  # notifier
    return f"{{s{key % BUCKET_COUNT}}}:outbox"


def get_last_email_key(key: int) -> str:  # notifier
    return f"{{s{key % BUCKET_COUNT}}}:last-mail"


def get_delivery_log_table_key(key: int) -> str:  # notifier
    return f"{{s{key % BUCKET_COUNT}}}:postbooks"


def get_study_response_table_key(key: int) -> str:  # portal
    return f"{{s{key % BUCKET_COUNT}}}:ballots"


def get_address_index_key(key: int) -> str:  # written only through repositories.subscribers
    return f"address:{key}"


def get_one_time_token_key(digest: str) -> str:  # portal
    return f"ticket:{digest}"


def get_rate_limit_key(name: str) -> str:  # any service
    return f"allowance:{name}"


def get_pending_alerts_key(key: int) -> str:  # notifier
    return f"{{s{key % BUCKET_COUNT}}}:waiting:{key}"


def get_skipped_works_key(key: int) -> str:  # notifier
    return f"{{s{key % BUCKET_COUNT}}}:skipped:{key}"


def get_mailed_works_key(address_key: int) -> str:  # notifier
    return f"{{s{address_key % BUCKET_COUNT}}}:mailed:{address_key}"


def get_alerted_works_key(key: int) -> str:  # notifier
    return f"{{s{key % BUCKET_COUNT}}}:alerted:{key}"
