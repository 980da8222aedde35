"""Asking a second person, and carrying out what they approve.

`two_people` is the rule, and `state/pending` keeps what waits. Here, `actions` says for each action what the
approver sees and what is then done, `principals` who may approve, and `procedure` is `governor.approvals`.
`desk` adds both to `governor.requests`, and `setting` turns the rule on and off.
"""
