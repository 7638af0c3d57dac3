from tests.conftest import Telemetry
from tests.histories import Worker


def test_a_task_that_moves_between_workers_with_its_sub_agent_counts_once(server, patient):
    telemetries, modes = [Telemetry() for _ in range(4)], set()
    *pruners, fresh = [each.pruner(store=server.url, holdout=0.5, policy="threshold") for each in telemetries]
    for name in map(str, range(8)):
        lead = Worker(None)
        for pruner in pruners * 2:
            lead.session = pruner.session(name)
            lead.run(5000)
        helper = Worker(pruners[1].session(name), opening="Find the file.")
        helper.run(10)
        restarted = Worker(fresh.session(name), opening="Go on.")
        restarted.run(10)
        evaluations = [each.evaluation for worker in (lead, helper, restarted) for each in worker.requests]
        ((mode, _),) = {(each.mode, each.task_group) for each in evaluations}
        assert (bool(lead.cleared), lead.decisions.count("fire")) == (mode == "active", 4)
        modes.add(mode)
    assert (modes, sum(each.total("prune.impact.tasks") for each in telemetries)) == (
        {"active", "holdout"},
        8,
    )


def test_a_grader_finds_the_agent_of_a_task_that_opened_with_results(server, patient, telemetry):
    for agent in ("lead", "helper"):
        elsewhere = Telemetry()
        worker = Worker(
            elsewhere.pruner(store=server.url, holdout=0.5).session("a", agent=agent), opening=agent
        )
        worker.add(10)
        worker.add(10)
        assert worker.call().evaluation.starts_task == (agent == "lead")
    telemetry.pruner(store=server.url, holdout=0.5).score("a", True)
    assert telemetry.total("prune.impact.scored", **{"gen_ai.agent.name": "lead"}) == 1
