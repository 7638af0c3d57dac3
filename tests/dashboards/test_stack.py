"""The Compose stack. Nothing here starts it: we check its files, and that they agree with each other."""

import json
import os
import re
import subprocess
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import pytest
import yaml

from tests.dashboards.shipped import ALERTS, ROOT, RULES
from tests.tools import find_tool


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.fixture(scope="module")
def services():
    command = [find_tool("docker-compose"), "-f", ROOT / "compose.yaml", "config", "--format", "json"]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_PORT")}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def mounted(service, path):
    """The file of ours that a container sees at this path."""
    for volume in service["volumes"]:
        if volume["type"] == "bind" and PurePosixPath(path).is_relative_to(volume["target"]):
            assert volume["read_only"]
            return Path(volume["source"], PurePosixPath(path).relative_to(volume["target"]))
    raise AssertionError(f"nothing is mounted at {path}")


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    published = {f"{port.get('host_ip')}:{port['published']}" for port in ports}
    assert published == {f"127.0.0.1:{port}" for port in (3000, 4317, 4318, 9090)}


def test_images_are_official_and_pinned(services):
    images = {re.sub(r":v?\d+\.\d+\.\d+$", ":X", service["image"]) for service in services.values()}
    assert images == {
        "grafana/grafana:X",
        "grafana/tempo:X",
        "prom/prometheus:X",
        "otel/opentelemetry-collector:X",
    }


def test_grafana_keeps_the_plugins_of_its_image(services):
    settings = services["grafana"]["environment"]
    assert settings["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"
    assert settings["GF_PLUGINS_PREINSTALL_DISABLED"] == "true"


@pytest.mark.parametrize("name", ["collector", "prometheus", "tempo"])
def test_a_server_finds_its_configuration(services, name):
    path = services[name]["command"][0].partition("=")[2]
    assert mounted(services[name], path).samefile(ROOT / name / f"{name}.yaml")


def test_grafana_finds_its_provisioning_and_the_dashboards(services):
    grafana = services["grafana"]
    assert mounted(grafana, "/etc/grafana/provisioning/datasources/otel-prune.yaml").is_file()
    provisioning = mounted(grafana, "/etc/grafana/provisioning/dashboards/otel-prune.yaml")
    (provider,) = yaml.safe_load(provisioning.read_text())["providers"]
    folder = mounted(grafana, provider["options"]["path"])
    assert sorted(path.name for path in folder.iterdir()) == ["impact.json", "overview.json", "tuning.json"]
    assert mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()


def test_each_signal_reaches_the_server_that_grafana_reads(services):
    collector, tempo = read("collector/collector.yaml"), read("tempo/tempo.yaml")
    endpoints = {
        signal: urlsplit(collector["exporters"][pipeline["exporters"][0]]["endpoint"])
        for signal, pipeline in collector["service"]["pipelines"].items()
    }
    provisioned = read("grafana/provisioning/datasources/otel-prune.yaml")["datasources"]
    sources = {source["type"]: urlsplit(source["url"]) for source in provisioned}
    assert {source.hostname for source in sources.values()} <= set(services)

    assert endpoints["metrics"] == sources["prometheus"]._replace(path="/api/v1/otlp")
    assert "--web.enable-otlp-receiver" in services["prometheus"]["command"]
    assert endpoints["traces"].hostname == sources["tempo"].hostname
    receiver = tempo["distributor"]["receivers"]["otlp"]["protocols"]["http"]
    assert receiver["endpoint"] == f"0.0.0.0:{endpoints['traces'].port}"
    assert sources["tempo"].port == tempo["server"]["http_listen_port"]


def test_no_server_reports_its_usage():
    assert (
        read("compose.yaml")["services"]["grafana"]["environment"]["GF_ANALYTICS_REPORTING_ENABLED"]
        == "false"
    )
    assert read("tempo/tempo.yaml")["usage_report"] == {"reporting_enabled": False}


def test_prometheus_accepts_its_configuration_and_finds_the_rules_and_the_alerts():
    command = [find_tool("promtool"), "check", "config", ROOT / "prometheus" / "prometheus.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"(\d+) rules found", result.stdout) == [str(len(RULES)), str(len(ALERTS))]
