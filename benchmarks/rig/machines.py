"""Running a Hypothesis state machine as a campaign."""

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from . import tally

STEPS = 30


def arguments(description, runs):
    parser = tally.arguments(description, runs)
    parser.add_argument("--hide", action="store_true", help="the store hides data, to show a violation")
    parser.add_argument(
        "--shrink", action="store_true", help="shorten a failing sequence, which takes minutes"
    )
    return parser.parse_args()


def run(make_machine, options, counts):
    """Print the counts and any violation, and return the exit code."""
    chosen = settings(
        max_examples=options.runs,
        stateful_step_count=STEPS,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.normal,
        phases=[Phase.generate, *[Phase.shrink] * options.shrink],
    )
    violations = []
    try:
        run_state_machine_as_test(seed(options.seed)(make_machine), settings=chosen)
    except AssertionError as error:
        violations.append("\n".join([str(error), *getattr(error, "__notes__", ())]))
    return tally.report(dict(sorted(counts.items())), violations, options.json)
