"""Spark and the process pool give the right answers, and the same ones."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

from nightbench.cells import ProcessEngine, SparkEngine, local_spark
from nightbench.errors import InputError, NightbenchError
from tests.support.cells import (
    REAL_ANSWERS,
    assert_is_exact_pca,
    assert_matches,
    assert_meets_answer,
    run,
)
from tests.support.services import require_program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def session():
    require_program("java")
    with local_spark(2) as session:
        yield session


@pytest.fixture(scope="module")
def pool():
    with ProcessEngine(2) as engine:
        yield engine


@pytest.fixture(params=["spark", "processes"])
def engine(request):
    if request.param == "spark":
        return SparkEngine(request.getfixturevalue("session"))
    return request.getfixturevalue("pool")


@pytest.mark.parametrize("name", REAL_ANSWERS)
def test_the_real_answers_are_met(real_data, engine, name):
    path, n_top_genes = REAL_ANSWERS[name]
    result, output = run(real_data / "cells" / path, n_top_genes=n_top_genes, engine=engine)
    assert (result.engine, result.cores, result.warnings) == (engine.name, 2, [])
    assert_meets_answer(output, real_data, name)


@pytest.mark.parametrize(("cores", "chunk_rows"), [(1, 100_000), (5, 37)])
@pytest.mark.parametrize("name", REAL_ANSWERS)
def test_cores_and_chunks_change_no_answer(real_data, session, name, cores, chunk_rows):
    path, n_top_genes = REAL_ANSWERS[name]
    options = {"engine": SparkEngine(session, cores), "chunk_rows": chunk_rows}
    _, output = run(real_data / "cells" / path, n_top_genes=n_top_genes, **options)
    assert_meets_answer(output, real_data, name)


def test_both_engines_write_the_same_values(store, reference, session, pool):
    _, by_spark = run(store, engine=SparkEngine(session.sparkContext), pca=5)
    _, by_pool = run(store, engine=pool, pca=5)
    assert_is_exact_pca(by_spark, reference.values)
    np.testing.assert_array_equal(by_spark.obsm["X_pca"], by_pool.obsm["X_pca"])
    assert_matches(by_spark, reference)
    np.testing.assert_array_equal(by_spark.X, by_pool.X)


def test_a_workers_refusal_arrives_as_one_message(store, engine):
    (store / "X/data/3").unlink()
    with pytest.raises(InputError, match=r"^\S+X/data/3: this chunk is missing[^\n]+$"):
        run(store, engine=engine)


def test_a_task_that_fails_is_one_message_and_the_engine_goes_on(engine):
    with pytest.raises(NightbenchError, match=r"^[^\n]*ValueError: invalid literal[^\n]+$"):
        engine.map(int, ["1", "x", "3"])
    assert engine.map(int, ["1", "2", "3"]) == [1, 2, 3]


def test_a_killed_worker_is_reported_and_replaced():
    with ProcessEngine(1) as engine:
        with pytest.raises(NightbenchError, match=r"was killed by SIGKILL.*memory"):
            engine.map(signal.raise_signal, [signal.SIGKILL])
        assert engine.map(abs, [-1]) == [1]


def test_local_spark_listens_on_loopback_alone_and_has_no_ui(session):
    jvm = psutil.Process(session.sparkContext._gateway.proc.pid)
    addresses = {
        connection.laddr.ip for connection in jvm.net_connections() if connection.status == "LISTEN"
    }
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert session.sparkContext.getConf().get("spark.authenticate") == "true"
    assert session.sparkContext.uiWebUrl is None
    assert "PYSPARK_PYTHON" not in os.environ


def test_only_the_owner_can_reach_the_sockets_of_a_local_spark(session):
    socket = Path(session.sparkContext._accumulatorServer.server_address)
    assert socket.is_socket()
    assert socket.parent.stat().st_mode & 0o077 == 0


def test_a_second_local_spark_is_refused(session):
    with pytest.raises(InputError, match="already runs"), local_spark(1):
        pass
