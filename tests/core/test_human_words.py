"""A person's words are known by their topic. The names and openings here are model-written."""

import pytest

from otel_prune.core.human_words import is_human_tool
from otel_prune.testing import filler
from tests.core.test_what_stays import is_cleared

ASKING = """AskUserQuestion askuser ask_user ask_human ask_question ask_followup_question question ask
    request_user_input request_input get_user_input get_user_choice user_input human human_input
    human_assistance handoff_to_user adk_request_input ask_clarification clarify request_clarification
    ask_the_customer promptUser consult_operator wait_for_user_reply collect_feedback elicit_details
    escalate_to_manager mcp__desk__question desk.ask-owner message_user get_answer_from_user"""
APPROVING = """ExitPlanMode plan_exit plan_mode_respond request_plan_approval request_approval approve_refund
    adk_request_confirmation confirm_action request_permission get_consent request_review"""
SKILLS = """Skill skills load_skill activate_skill use_skill read_skill load_capability load_skill_resource
    read_skill_resource skill_view skills_view getSkillContent skills.read"""
OTHERS = """read Bash grep task Task run_task mask_secrets get_user list_users get_user_orders web_search
    get_file_permissions update_plan http_request get_response ask_docs read_input_file"""


def test_a_tools_name_is_read_for_its_topic():
    assert [name for name in f"{ASKING} {APPROVING} {SKILLS}".split() if not is_human_tool(name)] == []
    assert [name for name in OTHERS.split() if is_human_tool(name)] == []


@pytest.mark.parametrize("tool", ["ask_clarification", "skill_view"])
def test_such_a_tools_result_stays(tool):
    assert not is_cleared(600, tool=tool)


@pytest.mark.parametrize(
    "opening",
    [
        "Error: the user declined",
        "Rejected by user",
        "The user doesn\N{RIGHT SINGLE QUOTATION MARK}t want to proceed",
        "User rejected the tool call",
        "Tool execution was not approved",
        "The tool call was denied",
        "Permission for this tool use was denied",
        "[Request interrupted by user for tool use]",
        "The operator did not approve this command.",
        "This command was cancelled by the reviewer, who wrote:",
        '{"status": "USER_DECLINED", "reason": "',
        '{"approved": false, "comment": "',
        "User has answered your questions:",
        "Permission denied by the user:",
        "PERMISSION_DENIED_BY_USER",
        "Access was denied by the operator.",
        "Permission denied. The user said:",
        "The user denied access to that folder.",
        "The user has not authorized this.",
        "DENIED: keep the connection open.",
        "Denied: you are not allowed to touch production.",
        "Deployment rejected: not on a Friday.",
        "Base directory for this skill: /skills/pdf",
    ],
)
def test_a_result_that_opens_with_a_persons_decision_stays(opening):
    assert not is_cleared(f"{opening} {filler(600)}", tool="Bash")


@pytest.mark.parametrize(
    "opening",
    [
        '{"user": {"id": 7, "name": "A"}, "orders": [',
        "Traceback (most recent call last):",
        "def cancel_order(user, order):",
        f"{filler(100)} The user declined.",
    ],
    ids=range(4),
)
def test_a_result_that_only_mentions_a_user_is_cleared(opening):
    assert is_cleared(f"{opening} {filler(600)}", tool="Bash")


@pytest.mark.parametrize(
    "opening",
    [
        "Permission denied (publickey).",
        "git@example.com: Permission denied (publickey,password).",
        "bash: ./run: Permission denied",
        "PermissionError: [Errno 13] Permission denied: '/etc/shadow'",
        "ls: /home/user/keys: Permission denied",
        "chown: /home/admin/data: Operation not permitted",
        "Tool execution failed: connection refused",
        "ERROR 1045 (28000): Access denied for user 'root'@'localhost'",
        "Access is denied.",
        "Access to the path 'C:' is denied.",
        '{"code": 403, "status": "PERMISSION_DENIED", "details": [',
        "<Error><Code>AccessDenied</Code>",
        "User: arn:aws:iam::1:user/ci is not authorized to perform: s3:GetObject",
        "Sorry, user ci is not allowed to execute '/bin/ls' as root.",
        "denied: requested access to the resource is denied",
        "Permission to shop.git denied to ci.\n",
        " ! [rejected]        main -> main (fetch first)",
        " ! [remote rejected] main -> main (pre-receive hook declined)",
        "550 Recipient address rejected: User unknown",
        "Request rejected by the server: 429",
        "Your card was declined.",
    ],
)
def test_a_programs_refusal_is_cleared(opening):
    assert is_cleared(f"{opening} {filler(600)}", tool="Bash")
