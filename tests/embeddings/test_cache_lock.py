"""Waiting for a cache that another connection holds."""

import logging
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import vasr
from embeddings.cache.vectors import Cache
from embeddings.runtime import connection

LOCKS = {"writer": ["BEGIN IMMEDIATE"], "committer": ["BEGIN EXCLUSIVE"], "reader": ["BEGIN", "SELECT * FROM files"]}


@pytest.fixture
def locking_connection():
    with closing(sqlite3.connect(Cache().path, check_same_thread=False)) as other_connection:
        yield other_connection


@pytest.fixture
def on_notice(monkeypatch, caplog):
    """A list of functions that are called when the wait is announced."""
    callbacks = []

    def run_callbacks(record):
        if "Waiting for another process that holds the cache" in record.getMessage():
            for callback in callbacks:
                callback()
        return True

    monkeypatch.setattr(connection, "NOTICE_SECONDS", 0)
    monkeypatch.setattr(connection, "TOTAL_TIMEOUT_SECONDS", 20)
    caplog.set_level(logging.INFO, "vasr")
    monkeypatch.setattr(logging.getLogger("vasr"), "filters", [run_callbacks])
    return callbacks


@pytest.mark.parametrize("lock", LOCKS)
def test_lock_wait_is_logged_and_write_succeeds(locking_connection, on_notice, image_directory, tiny_backbone, lock):
    for statement in LOCKS[lock]:
        locking_connection.execute(statement)
    on_notice.append(locking_connection.rollback)
    result = vasr.embed(image_directory, backbone=tiny_backbone)
    assert not locking_connection.in_transaction
    assert np.shape(result.vectors)[0] == 6


def test_ctrl_c_ends_the_wait_and_clean_up_does_not_wait_again(locking_connection, on_notice):
    cache = Cache()
    locking_connection.execute("BEGIN EXCLUSIVE")
    notices = []
    on_notice += [lambda: notices.append(1), lambda: signal.default_int_handler(signal.SIGINT, None)]

    def read_then_write():
        try:
            cache.list_spaces()
        finally:
            cache.write_thumbnails({b"image": b"jpeg"})

    with pytest.raises(KeyboardInterrupt):
        read_then_write()
    assert len(notices) == 1


def test_stopping_the_server_ends_its_wait(locking_connection, image_directory, tiny_backbone):
    locking_connection.execute("BEGIN EXCLUSIVE")
    with vasr.serve(image_directory, backbone=tiny_backbone, port=0, block=False) as server:
        pass
    with pytest.raises(vasr.UserError, match="Another process still holds the cache"):
        server.wait_until_ready()
