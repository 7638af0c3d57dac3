"""What the proxy's process loads beside our callback: two callers' keys, and a page of its telemetry."""

from litellm.proxy._types import UserAPIKeyAuth
from litellm.proxy.proxy_server import app
from opentelemetry import metrics, trace

from tests.conftest import Telemetry

telemetry = Telemetry()
trace.set_tracer_provider(telemetry.tracer_provider)
metrics.set_meter_provider(telemetry.meter_provider)


@app.get("/prune-telemetry")
async def report():
    return {
        "evaluations": [dict(attributes) for attributes in telemetry.evaluations],
        "recorded": telemetry.total("prune.context"),
        "omitted": telemetry.total("prune.tokens", kind="omitted"),
    }


async def authenticate(request, api_key):
    if api_key not in ("sk-alice", "sk-bob"):
        raise PermissionError("unknown key")
    return UserAPIKeyAuth(api_key=api_key, team_alias="poets" if api_key == "sk-bob" else None)
