"""The Prometheus endpoint. It reads the status when scraped, so a round pays nothing for it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from gtpd.addresses import split_address
from gtpd.codecs.dense import Reason
from gtpd.rules.settings import CONSENSUS_RULE
from gtpd.state.status import Phase, Status

# The labels' values, then the sample's. Every label is bounded.
Sample = Sequence[object]


class StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._own()
        yield from self._neighbours()
        if self._status.rule == CONSENSUS_RULE:
            yield from self._consensus()

    def _family(self, name: str, meaning: str, labels: Sequence[str], samples: Iterable[Sample]) -> Metric:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        # With the index on every series, the dashboards need nothing of whoever scrapes.
        family = kind(f"gtpd_{name}", meaning, labels=["agent", *labels])
        for *values, number in samples:
            # What is not known yet is left out: one NaN would spoil every sum over agents.
            if isinstance(number, int | float):
                family.add_metric([str(value) for value in (self._status.index, *values)], float(number))
        return family

    def _own(self) -> Iterator[Metric]:
        status = self._status
        yield self._family("agent_info", "Who it is.", ["name", "rule"], [(status.name, status.rule, 1)])
        for name, meaning, value in (
            ("round", "The last round finished.", status.round),
            ("planned_rounds", "Rounds in the plan.", status.rounds),
            ("skipped_rounds_total", "Rounds jumped over to catch up.", status.skipped),
            ("loss", "Training loss on the latest batch.", status.loss),
            ("accuracy_ratio", "Accuracy at the latest evaluation.", status.metrics.get("accuracy")),
            ("evaluated_round", "The round of the latest evaluation.", status.evaluated_round),
            ("certificate_expiry_timestamp_seconds", "When it expires.", status.certificate_expiry),
        ):
            yield self._family(name, meaning, [], [[value]])
        yield self._family("evaluation", "The task's own metrics.", ["figure"], status.metrics.items())
        meaning = "Random projections of the evaluated model, alike at every agent."
        yield self._family("model_projection", meaning, ["axis"], enumerate(status.projections))
        phases = [(phase, phase == status.phase) for phase in get_args(Phase)]
        yield self._family("phase", "1 for the phase that the agent is in.", ["phase"], phases)
        # Dictionaries are copied in one step, as the event loop may add to them.
        seconds, refused = list(status.seconds.items()), list(status.refused.items())
        yield self._family("activity_seconds_total", "Time spent.", ["activity"], seconds)
        yield self._family("refused_connections_total", "Callers refused.", ["reason"], refused)

    def _neighbours(self) -> Iterator[Metric]:
        status, views = self._status, self._status.neighbours
        names = [(view.index, view.name, 1) for view in views]
        yield self._family("neighbour_info", "Who it is.", ["neighbour", "neighbour_name"], names)
        for name, meaning, attribute in (
            ("connected", "1 while a stream is open.", "connected"),
            ("denied", "1 while the deny file names it.", "denied"),
            ("round", "The highest round that it has claimed.", "round"),
            ("trust_ratio", "Running mean of the probability of keeping its edge.", "trust"),
            ("weight_ratio", "Running mean of kept times clipped.", "weight"),
            ("discounted", "1 while it has under half the median agent's weight.", "discounted"),
            ("streams_total", "Streams opened; each after the first replaced a broken one.", "streams"),
            ("kept_rounds_total", "Rounds in which its edge was kept.", "kept"),
            ("dropped_rounds_total", "Rounds in which its edge was dropped.", "dropped"),
            ("missing_rounds_total", "Rounds with no usable frame from it.", "missing"),
            ("sent_bytes_total", "Bytes sent to it.", "bytes_sent"),
            ("received_bytes_total", "Bytes received from it.", "bytes_received"),
        ):
            yield self._of_neighbours(name, meaning, attribute)
        lags = [(view.index, max(0, status.round - view.round)) for view in views]
        yield self._family("neighbour_staleness_rounds", "How far it is behind us.", ["neighbour"], lags)
        for name, meaning, attribute in (
            ("score", "Its latest suspicion score.", "scores"),
            ("clip_ratio", "The factor that clipping last left.", "clip"),
        ):
            rows = [
                (view.index, *pair)
                for view in views
                for pair in zip(status.channels, getattr(view, attribute), strict=False)
            ]
            yield self._family(f"neighbour_{name}", meaning, ["neighbour", "channel"], rows)
        # From zero, or `rate` would miss the first of each.
        rejected = [
            (v.index, reason, v.rejected.get(reason, 0)) for v in views for reason in get_args(Reason)
        ]
        labels = ["neighbour", "reason"]
        yield self._family("neighbour_rejected_frames_total", "Frames refused.", labels, rejected)

    def _consensus(self) -> Iterator[Metric]:
        status = self._status
        for name, meaning, value in (
            ("members", "Members of the run, this one too.", 1 + len(status.neighbours)),
            ("members_in_step", "Those who began the last round with its model.", status.in_step),
            ("share_ratio", "Running mean of its own agreed share of the weight.", status.mean_share),
            ("discounted", "1 while it has under half the median member's share.", status.discounted),
            ("signatures", "Members who have signed its final model.", status.signatures or 0),
        ):
            yield self._family(name, meaning, [], [[value]])
        digests = [(status.model_digest, 1)] if status.model_digest else []
        yield self._family("model_info", "The agreed model.", ["digest"], digests)
        yield self._of_neighbours("share_ratio", "Running mean of its agreed share.", "mean_share")
        yield self._of_neighbours("same_model", "1 if it was last heard with our model.", "same_model")
        yield self._of_neighbours("out", "1 once it is proved to have signed two updates.", "out")

    def _of_neighbours(self, name: str, meaning: str, attribute: str) -> Metric:
        samples = [(view.index, getattr(view, attribute)) for view in self._status.neighbours]
        return self._family(f"neighbour_{name}", meaning, ["neighbour"], samples)


def serve_metrics(address: str, status: Status) -> None:
    """Until the process ends."""
    registry = CollectorRegistry()
    registry.register(StatusCollector(status))
    ProcessCollector(registry=registry)
    host, port = split_address(address)
    start_http_server(port, host, registry)
    status.metrics_address = address
