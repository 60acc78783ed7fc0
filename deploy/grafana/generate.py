"""Writes the dashboards into the folder given: python deploy/grafana/generate.py deploy/grafana/dashboards"""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from panels import board, choice, grid, lines, matrix, single_stat, transformation

ALL = '{job="$job"}'
ONE = '{job="$job", agent="$agent"}'
# Shown in place of a figure that the other rules lack.
CONSENSUS_ONLY = "gt-pd-c only"


def where(selector: str, condition: str) -> str:
    return f"{selector[:-1]}, {condition}}}"


def rate(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


def named(query: str) -> str:
    return f"({query}) * on (job, instance) group_left (name) gtpd_agent_info{ALL}"


def neighbours_named(query: str) -> str:
    return f"({query}) * on (job, instance, neighbour) group_left (neighbour_name) gtpd_neighbour_info{ALL}"


def edges(query: str) -> str:
    return f"max by (name, neighbour_name) ({named(neighbours_named(query))})"


def federation() -> Dashboard:
    trust, weight = f"gtpd_neighbour_trust_ratio{ALL}", f"gtpd_neighbour_weight_ratio{ALL}"
    disagreement = f"last_over_time(job:gtpd_disagreement:ratio{ALL}[1m])"
    apart = "The models' distance from their mean, over their size. Under gt-pd-c it is 0 while all is well."
    trusting = "The chance that each agent, at the side, keeps its edge to each neighbour, along the top."
    share = neighbours_named(f"gtpd_neighbour_share_ratio{ALL}")
    phases = named(current_phase(ALL))
    firing = where(ALL, 'alertstate="firing"')
    panels = [
        single_stat("Round", "The slowest agent's.", f"min(gtpd_round{ALL})", "locale"),
        single_stat(
            "Progress",
            "Of the planned rounds.",
            f"min(gtpd_round{ALL} / gtpd_planned_rounds{ALL})",
            "percentunit",
        ),
        single_stat("Agents up", "Attackers are not scraped.", f"sum(up{ALL})"),
        single_stat(
            "Worst accuracy", "At the latest evaluation.", f"min(gtpd_accuracy_ratio{ALL})", "percentunit"
        ),
        single_stat(
            "Discounted agents",
            "Those to whom most of their neighbours give under half the usual weight.",
            f"sum(avg by (neighbour) (gtpd_neighbour_discounted{ALL}) > bool 0.5)",
        ),
        single_stat(
            "Distrusted agents",
            "Those whose neighbours, on average, keep their edge less than half the time.",
            f"sum(avg by (neighbour) ({trust}) < bool 0.5)",
        ),
        matrix(
            "Whose frames count",
            "The weight that each agent, at the side, gives each neighbour, along the top. Under gt-pd-c "
            "that is its vote. An edge may be kept and count for little.",
            edges(weight),
        ),
        lines(
            "Share of the weight",
            "Each member's, as the votes decided it.",
            {"{{neighbour_name}}": f"quantile by (neighbour_name) (0.5, {share})"},
            "percentunit",
            12,
        )
        .height(9)
        .min(0)
        .no_value(CONSENSUS_ONLY),
        single_stat(
            "In step",
            "The fewest members that any agent finds to hold the same bits as it does.",
            f"min(gtpd_members_in_step{ALL})",
        )
        .span(8)
        .no_value(CONSENSUS_ONLY),
        single_stat(
            "Signatures", "On the final model. 0 until the members agree.", f"max(gtpd_signatures{ALL})"
        )
        .span(8)
        .no_value(CONSENSUS_ONLY),
        single_stat(
            "Members out",
            "Those proved to have signed two updates for one round.",
            f"sum(max by (neighbour) (gtpd_neighbour_out{ALL}))",
        )
        .span(8)
        .no_value(CONSENSUS_ONLY),
        lines(
            "Accuracy", "At each evaluation.", {"{{name}}": named(f"gtpd_accuracy_ratio{ALL}")}, "percentunit"
        ),
        lines(
            "Training loss",
            "Each agent's, on its own batches, over a minute.",
            {"{{name}}": named(f"avg_over_time(gtpd_loss{ALL}[1m])")},
        ),
        lines("Do the agents agree?", apart, {"disagreement": disagreement}, "percentunit").min(0),
        matrix("Whose edges are kept", trusting, edges(trust)),
        lines(
            "Weight of each agent",
            "The mean of what its neighbours give it, or vote for.",
            {"{{neighbour_name}}": f"avg by (neighbour_name) ({neighbours_named(weight)})"},
            "percentunit",
            12,
        )
        .height(9)
        .min(0)
        .max(1),
        lines(
            "Rounds a second",
            "Each agent's.",
            {"{{name}}": named(f"deriv(gtpd_round{ALL}[$__rate_interval])")},
            width=12,
        ),
        lines(
            "Traffic",
            "Received by each agent.",
            {
                "{{name}}": named(
                    f"sum without (neighbour) ({rate(f'gtpd_neighbour_received_bytes_total{ALL}')})"
                )
            },
            "Bps",
            12,
        ),
        grid(
            "Agents",
            "The round of each.",
            f"max by (agent, name, phase) ({phases} * on (instance) group_left gtpd_round{ALL})",
            12,
            8,
        ).with_transformation(
            transformation("organize", excludeByName={"Time": True}, renameByName={"Value": "round"})
        ),
        grid(
            "Alerts",
            "Those that are firing. An agent that is down is known only by its instance.",
            f"max by (alertname, instance, agent, neighbour) (ALERTS{firing})",
            12,
            8,
        )
        .with_transformation(transformation("organize", excludeByName={"Time": True, "Value": True}))
        .no_value("none"),
    ]
    result = board("gtpd-federation", "gtpd: federation")
    for panel in panels:
        result.with_panel(panel)
    return result


def current_phase(selector: str) -> str:
    return f"gtpd_phase{selector} == 1"


def agent() -> Dashboard:
    def each(title: str, about: str, query: str, unit: str = "short", detail: str = "") -> object:
        return lines(
            title, about, {f"{{{{neighbour_name}}}} {detail}".strip(): neighbours_named(query)}, unit
        )

    def own(metric: str) -> str:
        """Of the standard metrics, which carry no `agent`."""
        return f"{metric} and on (job, instance) gtpd_round{ONE}"

    def neighbour(metric: str) -> str:
        return f"gtpd_neighbour_{metric}{ONE}"

    dropped, kept = rate(neighbour("dropped_rounds_total")), rate(neighbour("kept_rounds_total"))
    panels = [
        single_stat("Name", "From the run file.", f"gtpd_agent_info{ONE}", word="{{name}}"),
        single_stat("Phase", "As in gtpd status.", current_phase(ONE), word="{{phase}}"),
        single_stat("Round", "The last one finished.", f"gtpd_round{ONE}", "locale"),
        single_stat("Skipped rounds", "Jumped over to catch up.", f"gtpd_skipped_rounds_total{ONE}"),
        single_stat("Neighbours connected", "Those with an open stream.", f"sum({neighbour('connected')})"),
        single_stat(
            "Certificate", "The time left.", f"gtpd_certificate_expiry_timestamp_seconds{ONE} - time()", "s"
        ),
        lines(
            "Share of the weight",
            "As the votes decided it.",
            {
                "this agent": f"gtpd_share_ratio{ONE}",
                "{{neighbour_name}}": neighbours_named(neighbour("share_ratio")),
            },
            "percentunit",
        )
        .min(0)
        .no_value(CONSENSUS_ONLY),
        each(
            "Weight", "What it gives each neighbour, or votes for.", neighbour("weight_ratio"), "percentunit"
        ),
        lines(
            "One model",
            "Members who hold the same bits as this agent, and who have signed the final model.",
            {
                name: f"gtpd_{name.replace(' ', '_')}{ONE}"
                for name in ("members", "members in step", "signatures")
            },
        )
        .min(0)
        .no_value(CONSENSUS_ONLY),
        lines("Training loss", "On its latest batch.", {"loss": f"gtpd_loss{ONE}"}),
        lines("Evaluation", "The task's own figures.", {"{{figure}}": f"gtpd_evaluation{ONE}"}),
        lines(
            "Where its time goes",
            "Shares of the clock.",
            {"{{activity}}": rate(f"gtpd_activity_seconds_total{ONE}")},
            "percentunit",
        ),
        each("Trust", "The chance of keeping the edge.", neighbour("trust_ratio"), "percentunit"),
        each("Scores", "Higher is more suspect.", neighbour("score"), detail="{{channel}}"),
        each(
            "Clip factors",
            "The share of its pull that is left.",
            neighbour("clip_ratio"),
            "percentunit",
            "{{channel}}",
        ),
        each(
            "Drops",
            "Of the rounds in which it was heard.",
            f"{dropped} / ({dropped} + {kept} > 0)",
            "percentunit",
        ),
        each("Staleness", "Rounds behind this agent.", neighbour("staleness_rounds")),
        each(
            "Missing frames", "Rounds a second with no usable frame.", rate(neighbour("missing_rounds_total"))
        ),
        lines(
            "Rejected frames",
            "Since the agent started.",
            {
                "all": f"sum({neighbour('rejected_frames_total')})",
                "{{neighbour_name}} {{reason}}": neighbours_named(
                    f"{neighbour('rejected_frames_total')} > 0"
                ),
            },
            width=6,
        ),
        lines(
            "Traffic",
            "Over all its edges.",
            {way: f"sum({rate(neighbour(f'{way}_bytes_total'))})" for way in ("sent", "received")},
            "Bps",
            6,
        ),
        lines("CPU", "In cores.", {"cores": own(rate(f"process_cpu_seconds_total{ALL}"))}, width=6),
        lines("Memory", "Resident.", {"memory": own(f"process_resident_memory_bytes{ALL}")}, "bytes", 6),
    ]
    result = board("gtpd-agent", "gtpd: one agent").with_variable(
        choice("agent", "Agent", f"gtpd_round{ALL}")
    )
    for panel in panels:
        result.with_panel(panel)
    return result


if __name__ == "__main__":
    for make in (federation, agent):
        built = make().build()
        for number, panel in enumerate(built.panels, 1):
            panel.id_val = number
        text = JSONEncoder(sort_keys=True, indent=2).encode(built)
        Path(sys.argv[1], f"{make.__name__}.json").write_text(text + "\n")
