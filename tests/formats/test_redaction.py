import base64
import json
import os
import random
import textwrap
from pathlib import Path
from urllib.parse import quote

import pytest

from nightbench import redaction
from nightbench.redaction import Secrets, redact
from nightbench.settings.loading import load_settings

RANDOM = base64.b64encode(random.Random(0).randbytes(145)).decode()
LINES = textwrap.wrap(RANDOM, 64)
KEY = "\n".join(["-----BEGIN KEY-----", *LINES, "-----END KEY-----"])


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    """An empty environment."""
    monkeypatch.setattr(redaction, "_added_variables", set())
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize(
    "name",
    [
        *("DB_PASS", "DBPASS", "OPENAI_APIKEY", "GITHUB_PAT", "MYSQL_PWD", "PGPASSWORD"),
        *("SECRET_KEY_BASE", "npm_config__authToken", "SIGNING_KEY", "SLURM_JWT", "basicAuth"),
    ],
)
@pytest.mark.parametrize("value", ["swordfish", "493817", "s3cr", "open sesame"])
def test_any_value_is_masked_if_the_name_says_so(variables, name, value):
    variables[name] = value
    assert redact(f"login with {value} failed") == "login with *** failed"


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ("K1j2H3x9QpLm", "K1j2H3x9QpLm"),
        ("Winter24!go", "Winter24!go"),
        ("correcthorsebatterystaple", "correcthorsebatterystaple"),
        ("3f2b8c1e-9a4d-4e7b-b1c6-5d0e8f7a2c93", "3f2b8c1e-9a4d-4e7b-b1c6-5d0e8f7a2c93"),
        (f"/{RANDOM[:39]}", f"/{RANDOM[:39]}"),
        ("-Xmx2g -Dlogin=K1j2H3x9QpLm", "K1j2H3x9QpLm"),
        ('{"id": "K1j2H3x9QpLm"}', "K1j2H3x9QpLm"),
        ("Server=db;Pwd=K1j2H3x9QpLm", "K1j2H3x9QpLm"),
    ],
)
def test_a_random_value_is_masked_under_any_name(variables, value, secret):
    variables["UPSTREAM"] = value
    assert redact(f"sent {secret}") == "sent ***"


@pytest.mark.parametrize("name", ["DEPLOY_KEY", "ANYTHING"])
@pytest.mark.parametrize("joint", ["\n", " ", "", " | ", "\\n", "\r\n"])
@pytest.mark.parametrize("cut", [slice(None), slice(50, None), slice(130), slice(40, 75)])
def test_a_key_is_masked_when_it_is_cut_or_its_lines_are_joined(variables, name, joint, cut):
    variables[name] = KEY
    shown = redact(KEY.replace("\n", joint)[cut])
    assert "***" in shown
    assert not [start for start in range(len(RANDOM) - 8) if RANDOM[start : start + 8] in shown]


def test_a_whole_key_leaves_nothing(variables):
    variables["DEPLOY_KEY"] = KEY + "\n"
    assert redact(f"bad key {' '.join(KEY.split())}.") == "bad key ***."


def test_an_escaped_password_is_masked(variables):
    password = variables["DB_PASS"] = 'naïve "pass"/word'
    assert redact(f"{json.dumps(password)} {quote(password, safe='')}") == '"***" ***'


def test_well_known_forms_are_masked_without_a_variable():
    token = "a1B2" * 9
    text = f"ghp_{token}, Bearer {token}, {KEY.replace('KEY', 'RSA PRIVATE KEY')}"
    assert redact(text) == "***, Bearer ***, ***-----END RSA PRIVATE KEY-----"


def test_ordinary_values_garble_no_message(variables):
    variables |= {
        "PWD": "/tmp/tmpk3x9a0qz/project",
        "OLDPWD": "/home/someone",
        "SCRATCH": "/tmp/tmp8fj2k1xw/scratch",
        "SSH_AUTH_SOCK": "/tmp/ssh-Xk29fJq1/agent.1",
        "TOKEN_FILE": "/run/secrets/token",
        "LANG": "en_US.UTF-8",
        "DEBIAN_FRONTEND": "noninteractive",
        "MAX_TOKENS": "1000000",
        "PASS_COUNT": "250000",
        "USE_AUTH": "true",
        "TOKENIZERS_PARALLELISM": "parallel",
        "GITHUB_SHA": "9fceb02d0ae598e95dc970b74767f19372d61af8",
        "GITHUB_HEAD_REF": "fix/a1b2c3d4e5",
        "HOSTNAME": "fv-az1234x567",
        "SUITE": "custom.asv.TextSuite.time_wrap",
        "ENCODER": "sentence-transformers/all-MiniLM-L6-v2",
        "TARGET": "x86_64-unknown-linux-gnu",
        "INDEX": "https://example.org/simple",
    }
    text = (
        f"{' '.join(variables.values())} hf_tokenizer_benchmark_large sk-learn-pipeline-benchmark"
    )
    variables["A_WEBHOOK"] = "https://example.org/services/K1j2H3x9QpLm"
    assert redact(text) == text


def test_a_benchmarks_own_variables_are_masked_once_the_settings_are_read():
    hidden = {"SERVICE_TOKEN": "letmein", "LOGIN": "blue-horse-staple", "X": "K1j2H3x9QpLm"}
    shown = {
        "MODE": "production",
        "DATA": "data/corpus.txt",
        "ROWS": "10000000",
        "CFLAGS": "-O2 -march=native",
        "SIZE": "{size}_rows",
        "LC_ALL": "en_US.UTF-8",
    }
    table = "".join(f'{name} = "{value}"\n' for name, value in (hidden | shown).items())
    Path("nightbench.toml").write_text(
        f'[benchmarks.a]\ncommand = "true"\nparameters.size = [1]\n[benchmarks.a.env]\n{table}'
    )
    load_settings()
    assert redact(" ".join(hidden.values())) == "*** *** ***"
    assert redact(" ".join(shown.values())) == " ".join(shown.values())


def test_only_a_declared_credential_renames_a_series(variables):
    variables |= {"GITHUB_PAT": "Q1w2E3r4T5y6", "DATASET": "K1j2H3x9QpLm", "DB_PASS": "postgres"}
    name = "postgres K1j2H3x9QpLm"
    assert Secrets.current().mask_name(f"{name} Q1w2E3r4T5y6") == f"{name} ***"
