"""What a fire does to llama.cpp's time, with a real model. Prints the table of docs/limits.md.

Every size is an eighth of a heavy task's, so that one thread can do it in minutes. Attention is a larger
part of the work in so small a model on a CPU, so a shorter context may gain less on other servers.
"""

from otel_prune import PruneConfig
from tests.real import texts
from tests.real.agent import Agent
from tests.real.apis import CHAT
from tests.real.server import SMOLLM2, serve

SCALE = 8
WINDOW = 8192
REPLY = 224 // SCALE
RESULT = 5000 // SCALE
TIMED_CALLS = 4
_KINDS = texts.python, texts.records, texts.logs, texts.prose


def task():
    """The results that each call sends, whole and pruned, until TIMED_CALLS from the first fire.

    The tiny model has the same tokenizer, so it leads to the same decisions in a moment.
    """
    scaled = {name: getattr(PruneConfig(), name) // SCALE for name in ("protected_tokens", "min_savings")}
    with serve(WINDOW) as server:
        agent, calls = Agent(server, CHAT, **scaled).work([]), [([], [])]
        while sum(whole != pruned for whole, pruned in calls) < TIMED_CALLS:
            seed = len(agent.results)
            agent.call(server.shorten(_KINDS[seed % len(_KINDS)](6 * RESULT, seed), RESULT))
            calls.append((list(agent.results), agent.sent))
    return calls


def seconds(server, results):
    """The processor time that one call takes for its prefill, and then for its reply."""
    request, start = CHAT.request(results), server.cpu_seconds()
    server.generate(request, 1)
    prefilled = server.cpu_seconds()
    server.generate(request, REPLY)
    return prefilled - start, server.cpu_seconds() - prefilled


def main():
    print("| call | prefill | pruned | reply | pruned | total since the fire |")
    print("|--:|--:|--:|--:|--:|--:|")
    calls = task()
    # Two servers take turns, so that other work on the machine slows both alike.
    with serve(WINDOW, SMOLLM2) as one, serve(WINDOW, SMOLLM2) as other:
        same, whole_total, pruned_total = len(calls) - TIMED_CALLS, 0, 0
        for server in (one, other):  # until the fire, both sides do the same work
            server.generate(CHAT.request(calls[same - 1][0]), 1)
        for number, (whole_results, pruned_results) in enumerate(calls[same:], same + 1):
            whole, pruned = seconds(one, whole_results), seconds(other, pruned_results)
            whole_total, pruned_total = whole_total + sum(whole), pruned_total + sum(pruned)
            print(
                f"| {number} | {whole[0]:.1f} | {pruned[0]:.1f} | {whole[1]:.1f} "
                f"| {pruned[1]:.1f} | {pruned_total / whole_total - 1:+.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
