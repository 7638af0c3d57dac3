"""mini-swe-agent trajectories: the messages as sent, each with an `extra` that was not."""

from collections.abc import Iterable, Iterator

from otel_prune.tools.replay.conversation import Json, RecordedConversation, Thread, run_name
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import as_object, as_objects, as_text, as_time, as_usage


def recognises(value: object) -> bool:
    if str(as_object(value).get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    return any("response" in as_object(message.get("extra")) for message in as_objects(_messages(value)))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    for number, (line, trajectory) in enumerate(records, 1):
        messages = _messages(trajectory)
        if not isinstance(messages, list):
            problems.damaged(line, "the trajectory has no list of `messages`")
            continue
        config = as_object(as_object(as_object(trajectory).get("info")).get("config"))
        model = as_text(as_object(config.get("model")).get("model_name"))
        thread = Thread(run_name(number))
        for index, message in enumerate(messages, 1):
            if not isinstance(message, dict):
                problems.damaged(line, f"entry {index} is not a message")
            elif message.get("role") != "exit":
                _read_message(message, model, thread)
        yield from thread.conversations()


def _messages(trajectory: object) -> object:
    return trajectory.get("messages") if isinstance(trajectory, dict) else trajectory


def _read_message(message: Json, default_model: str | None, thread: Thread) -> None:
    extra = as_object(message.get("extra"))
    # On the Responses API the whole response object stands in the list.
    is_response_object = message.get("object") == "response"
    response = message if is_response_object else as_object(extra.get("response"))
    # A reply that could not be parsed is dropped, and its usage kept on the complaint that replaces it.
    if response or message.get("role") == "assistant":
        thread.call(
            as_text(response.get("model")) or default_model,
            as_usage(response.get("usage")),
            as_time(extra.get("timestamp")) or as_time(response.get("created")),
            as_text(response.get("id")),
        )
    for item in as_objects(message.get("output")) if is_response_object else [message]:
        thread.add({key: value for key, value in item.items() if key != "extra"})
