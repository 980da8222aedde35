"""The metrics that are read from the ledger at each scrape, so that every worker gives the same ones."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..governance.attention.health import failing_jobs
from ..governance.attention.outstanding import count_overdue_requests, count_unverified_subjects
from ..governance.attention.runs import last_anchor, last_runs
from ..governance.config.model import Config
from ..governance.erasure.recheck import count_alerts
from ..governance.jobs.webhooks import Backlog
from ..ledger import Ledger, QuietusError


class LedgerGauges(Collector):
    def __init__(self, ledger: Ledger, config: Config) -> None:
        self._ledger = ledger
        self._backlogs = {str(at): Backlog(ledger, each) for at, each in enumerate(config.webhooks, 1)}
        self._anchors = {str(at): each.folder for at, each in enumerate(config.anchors, 1)}

    def collect(self) -> Iterator[Metric]:
        """What cannot be read is left out, never given as 0. The other metrics matter most at such times."""
        readable = True
        for source in self._alerts, self._requests, self._subjects, self._webhooks, self._anchor, self._jobs:
            try:
                yield from source()
            except QuietusError:
                readable = False
        yield GaugeMetricFamily("quietus_ledger_readable", "0 if any gauge could not be read.", int(readable))

    def _alerts(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "quietus_alerts", "Times that erased data came back.", count_alerts(self._ledger)
        )

    def _requests(self) -> Iterator[Metric]:
        count = count_overdue_requests(self._ledger)
        yield GaugeMetricFamily("quietus_overdue_requests", "Open requests past their due date.", count)

    def _subjects(self) -> Iterator[Metric]:
        count = count_unverified_subjects(self._ledger)
        yield GaugeMetricFamily("quietus_unverified_subjects", "People whose data may remain.", count)

    def _webhooks(self) -> Iterator[Metric]:
        counts = {number: backlog.count() for number, backlog in self._backlogs.items()}
        yield _gauge("webhook_backlog", "Events that the endpoint has yet to accept.", "webhook", counts)

    def _anchor(self) -> Iterator[Metric]:
        times = {number: last_anchor(self._ledger, folder) for number, folder in self._anchors.items()}
        yield _gauge("last_anchor_timestamp_seconds", "When publishing last succeeded.", "anchor", times)

    def _jobs(self) -> Iterator[Metric]:
        """The label is `task`, since `job` is Prometheus's own."""
        runs, failing = last_runs(self._ledger), {each.job for each in failing_jobs(self._ledger)}
        ended, every = {e: run.ended for e, run in runs.items()}, {e: run.every for e, run in runs.items()}
        failed = {name: float(name in failing) for name in runs}
        yield _gauge("schedule_last_run_timestamp_seconds", "When the last round ended.", "task", ended)
        yield _gauge("schedule_interval_seconds", "The time between rounds.", "task", every)
        yield _gauge("schedule_failing", "1 if the last round failed.", "task", failed)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"quietus_{name}", meaning, labels=[label])
    for each, value in values.items():
        family.add_metric([each], value)
    return family
