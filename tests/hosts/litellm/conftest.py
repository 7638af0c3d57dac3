import litellm
import pytest

from otel_prune.integrations.litellm import PruneCallback

litellm.telemetry = False
litellm.suppress_debug_info = True
litellm.disable_aiohttp_transport = True  # its sessions would outlive each test's event loop


@pytest.fixture
def prune(telemetry):
    """The user's one line."""

    def add_callback(agent=None, **options):
        pruner = telemetry.pruner(**options)
        litellm.callbacks.append(PruneCallback(pruner, agent=agent))
        return pruner

    return add_callback


@pytest.fixture(autouse=True)
def _no_callback_stays():
    yield
    litellm.logging_callback_manager._reset_all_callbacks()


@pytest.fixture
def warnings(caplog):
    """What we logged, but for the advice to cache: most tasks here set no marker for Claude."""

    def logged():
        lines = [record.message for record in caplog.get_records("call") if record.name == "otel_prune"]
        return [line for line in lines if "billed in full" not in line]

    return logged
