from the_loop_core.testing import OutboxStoreContract
from the_loop_outbox_file import FileStore
from the_loop_outbox_sqlite import SqliteStore


class TestFileStore(OutboxStoreContract):
    store_class = FileStore


class TestSqliteStore(OutboxStoreContract):
    store_class = SqliteStore
