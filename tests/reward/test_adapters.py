import importlib.util
import pickle

import numpy as np
import pytest

from nightbench.errors import InputError
from nightbench.reward import DEFAULT_REWARDS, compat, verl
from nightbench.reward.trl import SQLReward
from tests.support.sql import counting_to, make_database

GOLD = "SELECT count(*) FROM item"


def test_trl(databases, shop):
    reward = pickle.loads(pickle.dumps(SQLReward(databases, workers=1)))
    rewards = reward(
        prompts=["?"] * 5,
        completions=[
            "<answer>SELECT 3</answer>",
            [{"role": "assistant", "content": "SELECT 4"}],
            "x",
            "",
            "",
        ],
        db_id=["shop", str(shop), "shop/shop.sqlite", "shop", None],
        query=[GOLD, GOLD, GOLD, "broken", None],
        completion_ids=[[1]] * 5,
        trainer_state=object(),
    )
    assert rewards == [1.0, 0.0, -0.2, None, None]
    assert reward.__name__ == "sql_reward"
    with pytest.raises(InputError, match="no column gold among db_id, answer"):
        reward(["?"], ["SELECT 3"], db_id=["shop"], answer=[GOLD])
    reward.close()


def test_trl_with_other_columns(databases):
    reward = SQLReward(databases, gold_column="answer", database_column="where", mode="strict")
    assert reward(["?"], ["SELECT 2, 1"], where=["shop"], answer=["SELECT 1, 2"]) == [0.0]
    reward.close()


def test_trl_passes_over_the_parse_tree_in_spiders_rows(databases):
    reward = SQLReward(databases, workers=1)
    assert reward(["?"], ["SELECT 3"], db_id=["shop"], sql=[{"from": {}}], query=[GOLD]) == [1.0]
    reward.close()


def test_verl_loads_it_by_path(databases, shop, monkeypatch):
    spec = importlib.util.spec_from_file_location("custom_module", verl.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    row = {"data_source": "spider", "solution_str": "```sql\nSELECT 3\n```", "ground_truth": GOLD}
    added = {"reward_router_address": None, "reward_model_tokenizer": None}
    right = {"score": 1.0, "acc": 1.0}
    assert module.compute_score(**row, extra_info={"db_path": str(shop)}, **added) == right
    monkeypatch.setenv("NIGHTBENCH_DATABASES", str(databases))
    assert module.compute_score(**row, extra_info={"db_id": "shop"}) == right
    with pytest.raises(InputError, match="names no database"):
        module.compute_score(**row)


def test_verl_batch(databases):
    rewards = verl.compute_score_batch(
        data_sources=np.array(["spider"] * 3),
        solution_strs=["SELECT 3", "DROP TABLE item", "SELECT 3"],
        ground_truths=np.array([{"sql": GOLD, "db_id": "shop"}, GOLD, "broken"]),
        extra_infos=np.array([None, {"db_id": "shop"}, {"db_id": "shop"}]),
        databases=str(databases),
        rewards={"refused": -5},
    )
    assert rewards == [1.0, -5.0, 0.0]


@pytest.mark.parametrize("validation", [True, False])
@pytest.mark.parametrize("cache", [False, True])
def test_compat(shop, cache, validation):
    compat.set_use_cache(cache)
    compat.set_use_schema_validation(validation)
    compat.clear_result_cache()
    predictions = ["SELECT 3", "SELECT 4", "SELECT x", "WITH t AS (SELECT 1) DELETE FROM item"]
    rollouts = [*((sql, shop, GOLD) for sql in predictions), ("SELECT 3", shop, "broken")]
    expected = [1.0, 0.0, -0.2, -1.0, 0.0]
    assert compat.execution_reward_batch_sequential(rollouts) == expected
    assert compat.execution_reward_batch_parallel(rollouts, 20) == expected
    assert compat.execution_reward_batch_parallel_by_db(rollouts, max_workers=2) == expected
    assert [compat.execution_reward(*rollout) for rollout in rollouts] == expected
    assert [
        compat.execution_reward_timed(*rollout, measure_plan=True)[0] for rollout in rollouts
    ] == expected


def test_compat_times_the_stages(shop):
    heavy = counting_to(1000)
    reward, times = compat.execution_reward_timed(heavy, shop, heavy)
    assert reward == 1.0
    assert {name: seconds > 0 for name, seconds in times.items()} == {
        "parse_s": True,
        "plan_s": False,
        "exec_s": True,
    }
    assert compat.execution_reward_timed(heavy, shop, heavy, measure_plan=True)[1]["plan_s"] > 0


def test_trl_logs_rates_and_masks_empty_golds(databases):
    reward = SQLReward(databases, mask_empty_gold=True, workers=1, soft_f1=True)
    logged = {}
    rewards = reward(
        completions=["SELECT 3", "SELECT x", "SELECT 1 WHERE 0", "SELECT 3"],
        gold=[GOLD, GOLD, "SELECT * FROM nothing_yet", "broken"],
        db_id=["shop"] * 4,
        log_metric=logged.__setitem__,
    )
    reward.close()
    assert rewards == [1.0, -0.2, None, None]
    rates = {"accuracy": 0.5, "soft_f1": 0.5, "empty_gold": 0.25}
    rates |= dict.fromkeys(DEFAULT_REWARDS, 0) | {"match": 0.5, "error": 0.25, "gold_error": 0.25}
    assert logged == {f"sql_reward/{name}": rate for name, rate in rates.items()}


def test_a_gold_that_is_empty_on_part_of_a_suite_is_not_masked(tmp_path):
    for number in (1, 2):
        make_database(tmp_path / f"suite/{number}.db", f"CREATE TABLE t AS SELECT {number} AS a")
    reward = SQLReward(tmp_path, test_suite=True, mask_empty_gold=True, workers=1)
    golds = ["SELECT a FROM t WHERE a = 2", "SELECT a FROM t WHERE a = 3"]
    assert reward(completions=["SELECT 0"] * 2, gold=golds, db_id=["suite"] * 2) == [0.0, None]
    reward.close()


def test_trl_warns_when_the_question_is_taken_for_the_gold(databases, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    reward, logged = SQLReward(databases, workers=1), {}
    row = {"db_id": ["shop"], "target": ["How many?"], "sql": [GOLD]}
    with pytest.warns(UserWarning, match="gold") as caught:
        assert reward(["?"], ["SELECT 3"], **row, log_metric=logged.__setitem__) == [None]
    reward.close()
    rivals, failed = (str(warning.message) for warning in caught)
    assert "target and sql could each be the gold SQL" in rivals
    assert 'Every gold query of this batch failed, the first with: near "How"' in failed
    assert np.isnan(logged["sql_reward/accuracy"])  # The other rank waits for this name.


def test_verl_gets_the_accuracy_apart_from_the_reward(databases):
    def score(solution, gold=GOLD):
        info = {"db_id": "shop"}
        return verl.compute_score_and_acc("spider", solution, gold, info, databases=str(databases))

    assert score("SELECT 3") == {"score": 1.0, "acc": 1.0}
    assert score("SELECT x") == {"score": -0.2, "acc": 0.0}
    with pytest.warns(UserWarning, match="ground_truth holds SQL"):
        assert score("SELECT 3", "broken") == {"score": 0.0, "acc": None}


NO_ROWS_HERE = "SELECT name FROM item WHERE value > 100"
NO_ROWS_EVER = "SELECT name FROM item WHERE id < id"
ON_EMPTY_GOLDS = [
    ("SELECT 1 WHERE 0", NO_ROWS_HERE),
    ("SELECT name FROM item WHERE 100 < value", NO_ROWS_HERE),
    ("SELECT x", NO_ROWS_HERE),
    ("SELECT 1 WHERE 0", NO_ROWS_EVER),
    ("SELECT x", NO_ROWS_EVER),
]


def test_trl_judges_an_empty_gold_on_generated_databases_or_masks_it(databases):
    reward = SQLReward(databases, workers=1)
    completions, golds = zip(*ON_EMPTY_GOLDS, ("SELECT 3", GOLD), strict=True)
    rewards = reward(completions=completions, gold=golds, db_id=["shop"] * len(golds))
    reward.close()
    assert rewards == [0.0, 1.0, -0.2, None, None, 1.0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0.0, 0.0), (1.0, 1.0), (-0.2, 0.0), (0.0, None), (0.0, None)]),
        ({"mask_empty_gold": True}, [(0.0, None)] * 5),
    ],
)
def test_verl_judges_an_empty_gold_on_generated_databases_or_masks_it(shop, options, expected):
    results = [
        verl.compute_score("spider", solution, gold, {"db_path": str(shop)}, **options)
        for solution, gold in ON_EMPTY_GOLDS
    ]
    assert [(result["score"], result["acc"]) for result in results] == expected


def test_both_adapters_take_extra_databases_and_refuse_a_misspelt_option(shop):
    row = ("spider", "SELECT 3", GOLD, {"db_path": str(shop)})
    assert verl.compute_score(*row, extra_databases=4) == {"score": 0.0, "acc": 0.0}
    reward = SQLReward(extra_databases=4, workers=1)
    assert reward(completions=["SELECT 3"], gold=[GOLD], db_path=[shop]) == [0.0]
    reward.close()
    with pytest.raises(InputError, match=r"no option timeout\. Did you mean timeout_s"):
        verl.compute_score(*row, timeout=5)
    with pytest.raises(InputError, match="Did you mean extra_databases"):
        SQLReward(extra_database=4)
