import codecs
import subprocess
import sys

import pydantic
import pytest

from otel_prune import CacheConfig, ConfigError, PruneConfig, Pruner


@pytest.fixture
def manifest(tmp_path):
    def write(body, name="agent.toml"):
        path = tmp_path / name
        path.write_bytes(body if isinstance(body, bytes) else f"[compaction]\n{body}\n".encode())
        return path

    return write


def check(*arguments):
    command = [
        sys.executable,
        "-c",
        "from otel_prune.tools.cli import main; main()",
        "check",
        *map(str, arguments),
    ]
    return subprocess.run(command, capture_output=True, text=True)


def test_layers_merge_field_by_field(manifest, monkeypatch):
    base = manifest(
        'prune_protected_tokens = 1\nprune_min_savings = 1\nprune_keep_tools = ["a"]', "base.toml"
    )
    local = manifest('prune_min_savings = 2\nprune_policy = "payback"\nprune_mode = "shadow"')
    monkeypatch.setenv("OTEL_PRUNE_POLICY", "threshold")
    monkeypatch.setenv("OTEL_PRUNE_KEEP_TOOLS", "b, memory_*")
    monkeypatch.setenv("OTEL_PRUNE_MODE", "shadow")
    config = Pruner.from_manifest(base, local, config=PruneConfig(mode="active")).config
    assert config == PruneConfig(
        protected_tokens=1, min_savings=2, keep_tools=("b", "memory_*"), policy="threshold"
    )


def test_the_off_switch_alone_beats_code(monkeypatch):
    monkeypatch.setenv("OTEL_PRUNE_MODE", "off")
    monkeypatch.setenv("OTEL_PRUNE_MIN_SAVINGS", "1")
    config = Pruner(PruneConfig(mode="active", min_savings=4096)).config
    assert (config.mode, config.min_savings) == ("off", 4096)


def test_a_cache_is_a_table_or_json(manifest, monkeypatch):
    expected = CacheConfig(read=0.1, write=1, match="prefix")
    assert (
        Pruner.from_manifest(manifest('prune_cache = {read=0.1, write=1, match="prefix"}')).config.cache
        == expected
    )
    monkeypatch.setenv("OTEL_PRUNE_CACHE", '{"read": 0.1, "write": 1, "match": "prefix"}')
    assert Pruner().config.cache == expected


def test_the_hosts_own_keys_are_left_alone(manifest):
    path = manifest("compact_retained_tokens = 5\n[tools]\nprune_whatever = 1")
    assert Pruner.from_manifest(path).config == PruneConfig()


@pytest.mark.parametrize("key", ["prune_protected_turns", "protected_turns"])
def test_turns_are_refused_in_every_layer(key, manifest, monkeypatch):
    with pytest.raises(ConfigError, match=rf"agent\.toml: {key} .*prune_protected_tokens"):
        Pruner.from_manifest(manifest(f"{key} = 3"))
    with pytest.raises(pydantic.ValidationError, match="prune_protected_tokens"):
        PruneConfig(**{key: 3})
    monkeypatch.setenv("OTEL_PRUNE_PROTECTED_TURNS", "3")
    with pytest.raises(ConfigError, match=r"OTEL_PRUNE_PROTECTED_TURNS .*prune_protected_tokens"):
        Pruner()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("prune_min_saving = 1", "prune_min_saving is not a setting; did you mean prune_min_savings"),
        ("prune-mode = 'off'", "did you mean prune_mode"),
        ("prune_min_savings = -1", "prune_min_savings: .*greater than or equal to 0"),
        ("prune_min_savings = true", "valid integer"),
        ("prune_keep_tools = 'read'", "list of tool names"),
        ("prune_mode = 'on'", "'active', 'shadow' or 'off'"),
        ("prune_cache = {read = 0.1}", "prune_cache.write: Field required"),
        ("prune_store = 'localhost'", "redis://"),
        ("prune_mode = ", "not valid TOML.*line 2"),
        ("a = " + "[" * 5000, "nested too deeply"),
        (b"prune_mode = 'off'", r"belongs in the \[compaction\] table"),
        (b"[[compaction]]", "must be one table"),
        (b"[compaction]\n# caf\xe9\n", "line 2 is not valid utf-8"),
        (b"#" * 1_000_001, "at most 1,000,000 bytes"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_manifest_names_its_file_and_cause(manifest, body, message):
    with pytest.raises(ConfigError, match=rf"agent\.toml: .*{message}"):
        Pruner.from_manifest(manifest(body))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OTEL_PRUNE_MIN_SAVINGS", "4k", "not a whole number"),
        ("OTEL_PRUNE_MOED", "off", "did you mean OTEL_PRUNE_MODE"),
        ("OTEL_PRUNE_CACHE", "cheap", "not JSON"),
        ("OTEL_PRUNE_STORE", "redis://127.0.0.1:port", "bad host, port"),
        ("OTEL_PRUNE_STORE", "redis://127.0.0.1:9?colour=red", "bad host, port, database or option"),
    ],
)
def test_a_bad_variable_fails_at_start_up(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message):
        Pruner()


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_manifests_are_read_as_windows_saves_them(manifest, mark, encoding):
    text = '\r\n[compaction]\r\n\r\nprune_keep_tools = ["mémoire"]\r\n'
    assert Pruner.from_manifest(manifest(mark + text.encode(encoding))).config.keep_tools == ("mémoire",)


def test_config_is_frozen_and_rejects_unknown_fields():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        PruneConfig().mode = "off"
    with pytest.raises(pydantic.ValidationError, match="Extra inputs"):
        PruneConfig(protect_tokens=1)


async def _coroutine(*_):
    return True


@pytest.mark.parametrize(
    "options", [{"keep": ["read"]}, {"keep": _coroutine}, {"observers": [print]}, {"config": {}}]
)
def test_a_wrong_argument_fails_at_start_up(options):
    with pytest.raises(TypeError, match=r"keep must be|observer needs|must be a PruneConfig"):
        Pruner(**options)


def test_check_prints_each_setting_and_its_origin(manifest, monkeypatch):
    path = manifest('prune_keep_tools = ["[red]\\u001b"]\nprune_store = "redis://me:hunter2@127.0.0.1:9"')
    monkeypatch.setenv("OTEL_PRUNE_MIN_SAVINGS", "7")
    rows = [line.split() for line in check(path).stdout.splitlines()]
    assert ["prune_protected_tokens", "8000", "default"] in rows
    assert ["prune_min_savings", "7", "OTEL_PRUNE_MIN_SAVINGS"] in rows
    assert ["prune_keep_tools", '["[red]\\u001b"]', str(path)] in rows
    assert ["prune_store", '"redis://***@127.0.0.1:9"', str(path)] in rows


def test_check_reports_an_error_without_a_traceback(tmp_path):
    result = check(tmp_path / "missing.toml")
    assert result.returncode == 2
    assert result.stderr == f"error: {tmp_path / 'missing.toml'}: cannot be read: No such file or directory\n"


def test_check_spells_out_what_the_terminal_cannot_show(manifest, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "m\\xe9moire" in check(manifest('prune_keep_tools = ["mémoire"]')).stdout


def test_check_refuses_a_store_that_a_pruner_would(manifest):
    result = check(manifest('prune_store = "redis://127.0.0.1:notaport"'))
    assert (result.returncode, result.stdout) == (2, "")
    assert "the Redis URL has a bad host, port" in result.stderr


@pytest.mark.parametrize("url", ["redis://user:hunter2@cache:6379/0", "unix:///redis.sock?password=hunter2"])
def test_no_dump_of_the_settings_holds_the_password(url):
    config = Pruner(PruneConfig(store=url)).config
    assert "hunter2" not in f"{config.model_dump_json()} {config.model_dump()} {config} {config!r}"
    assert config.store == config.model_copy().store == url
    with pytest.raises(ValueError, match="a dump hides this URL"):
        PruneConfig(**config.model_dump())


def test_the_manifest_that_the_environment_names_is_read_by_any_pruner(tmp_path, monkeypatch):
    (tmp_path / "code.toml").write_text('[compaction]\nprune_mode = "active"\nprune_min_savings = 7')
    (tmp_path / "operator.toml").write_text('[compaction]\nprune_mode = "shadow"')
    monkeypatch.setenv("OTEL_PRUNE_MANIFEST", str(tmp_path / "operator.toml"))
    config = Pruner.from_manifest(tmp_path / "code.toml").config
    assert (Pruner().config.mode, config.mode, config.min_savings) == ("shadow", "shadow", 7)


@pytest.mark.parametrize(
    "table", ["[compaction.agents.billing]", "[agents.billing.compaction]", "[[agents]]"]
)
def test_a_setting_in_another_table_is_an_error(tmp_path, table):
    (path := tmp_path / "agent.toml").write_text(f'{table}\nprune_mode = "off"')
    with pytest.raises(ConfigError, match=r"agents.*prune_mode belongs in the \[compaction\] table"):
        Pruner.from_manifest(path)
